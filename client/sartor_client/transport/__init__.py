"""How calls reach a server: connections, retries, messages, merging and streams."""
