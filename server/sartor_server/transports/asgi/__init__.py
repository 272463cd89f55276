"""gRPC and HTTP as ASGI applications, and the h2corn server that runs them."""
