"""Clients on bare sockets, for what well-behaved libraries will not do."""

import socket
from dataclasses import dataclass, field

import h2.connection
import h2.events


def http_link(server):
    link = socket.create_connection(("127.0.0.1", server.ports["http_port"]), 60)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return link


def head(*lines, path="/v1/classify"):
    return "\r\n".join([f"POST {path} HTTP/1.1", "Host: localhost", *lines, "", ""]).encode()


def post(body, *lines, path="/v1/classify"):
    return head(f"Content-Length: {len(body)}", *lines, path=path) + body


def stalled_upload(server, declared, sent):
    link = http_link(server)
    link.sendall(head(f"Content-Length: {declared}") + bytes(sent))
    return link


def framed(message, compressed=0, size=None):
    content = message if isinstance(message, bytes) else message.SerializeToString()
    return bytes([compressed]) + (size or len(content)).to_bytes(4, "big") + content


@dataclass
class Outcome:
    headers: list = field(default_factory=list)  # each block of them
    body: bytes = b""
    ended: bool = False

    @property
    def status(self):
        return int(self.headers[-1][b"grpc-status"])

    @property
    def messages(self):
        rest, found = self.body, []
        while rest:
            end = 5 + int.from_bytes(rest[1:5], "big")
            found.append(rest[5:end])
            rest = rest[end:]
        return found


class Http2:
    """One connection, on which the test decides every frame. It takes only answers it waits for."""

    def __init__(self, server):
        self._socket = socket.create_connection(("127.0.0.1", server.ports["port"]), 60)
        self._h2 = h2.connection.H2Connection()
        self._h2.initiate_connection()
        self._h2.increment_flow_control_window(1 << 30)
        self._outcomes = {}

    def call(self, method, *frames, end=True, **headers):
        path = method if "/" in method else f"/sartor.v1.ClassifierService/{method}"
        stream = self._h2.get_next_available_stream_id()
        fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "localhost"}
        fields |= {"content-type": "application/grpc", "te": "trailers"}
        fields |= {name.replace("_", "-"): value for name, value in headers.items()}
        self._h2.send_headers(stream, list(fields.items()))
        self._outcomes[stream] = Outcome()
        for frame in frames:
            self.send(stream, frame)
        if end:
            self.end(stream)
        self._flush()
        return stream

    def end(self, stream):
        if not self._outcomes[stream].ended:
            self._h2.end_stream(stream)

    def send(self, stream, content):
        """Stops early if the server ends the call."""
        rest = memoryview(content)
        while rest and not self._outcomes[stream].ended:
            room = min(self._h2.local_flow_control_window(stream), self._h2.max_outbound_frame_size)
            if room:
                self._h2.send_data(stream, bytes(rest[:room]))
                rest = rest[room:]
                self._flush()
            else:
                self._receive()

    def outcome(self, stream):
        while not self._outcomes[stream].ended:
            self._receive(stream)
        return self._outcomes[stream]

    def _receive(self, wanted=None):
        self._flush()
        data = self._socket.recv(1 << 20)
        assert data, "the server hung up"
        for event in self._h2.receive_data(data):
            outcome = self._outcomes.get(getattr(event, "stream_id", None))
            if isinstance(event, h2.events.ResponseReceived | h2.events.TrailersReceived):
                outcome.headers.append(dict(event.headers))
            elif isinstance(event, h2.events.DataReceived):
                outcome.body += event.data
                if event.stream_id == wanted:
                    self._h2.acknowledge_received_data(event.flow_controlled_length, wanted)
            elif isinstance(event, h2.events.StreamEnded | h2.events.StreamReset):
                outcome.ended = True

    def _flush(self):
        self._socket.sendall(self._h2.data_to_send())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._socket.close()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as trial:
        return trial.getsockname()[1]
