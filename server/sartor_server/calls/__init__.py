"""A call or a stream in progress: its state, its share of the server, and how it can fail."""
