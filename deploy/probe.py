"""The serving image's health check: exits with 0 if the server beside it is ready.

It runs every second, so it uses a bare socket: importing an HTTP client takes longer than the rest.
"""

import os
import socket
import sys

port = int(os.environ.get("SARTOR_SERVE_HTTP_PORT", 8000))
with socket.create_connection(("127.0.0.1", port)) as connection:
    connection.sendall(b"GET /v2/health/ready HTTP/1.1\r\nHost: localhost\r\n\r\n")
    status_line = connection.makefile("rb").readline()
sys.exit(b" 200 " not in status_line)
