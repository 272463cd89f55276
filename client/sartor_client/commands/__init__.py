"""The commands that talk to a server, one to a module."""
