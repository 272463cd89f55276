"""The ASGI application, and the h2corn server that runs it."""
