"""A real nginx, with its defaults and one site."""

import socket
import subprocess
from contextlib import contextmanager, suppress

from tests.harness import program, wait_for
from tests.sockets import free_port


@contextmanager
def nginx(folder, site, protocol=""):
    port = free_port()
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = " ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/nginx.pid; events {{}} "
        f"http {{ access_log off; {scratch} "
        f"server {{ listen 127.0.0.1:{port} {protocol}; {site} }} }}"
    )

    def is_listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    command = [program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"]
    with subprocess.Popen(command) as process:
        try:
            wait_for(is_listening)
            yield port
        finally:
            process.terminate()
