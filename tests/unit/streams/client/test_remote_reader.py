import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ripplecast.core.errors import InvalidInputError, NotFoundError, UnavailableError
from ripplecast.core.serialization import serialize
from ripplecast.streams.client.remote_reader import RemoteShardReader, deserialize_arguments
from ripplecast.streams.config.kafka import HttpSettings
from ripplecast.streams.processing.status import ERASURE_QUERIES


class StatusHandler(BaseHTTPRequestHandler):
    """Responds with the status given as the request body, and records each path and client address."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        status = int(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.client_address))
        body = b'{"error": "message"}'
        self.send_response(status)
        self.send_header("Content-Type", "application/json; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), StatusHandler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_readers_share_one_connection(server):
    for _ in range(3):
        reader = RemoteShardReader(f"{server.url}/prefix/", HttpSettings(), forwarded=True)
        reader.query_serialized(2, "visits.record", b"200")
    ((path, _),) = set(server.requests)
    assert path == "/prefix/shards/2/visits.record?forwarded"


@pytest.mark.parametrize(
    ("status", "error_class"),
    [(b"400", InvalidInputError), (b"404", NotFoundError), (b"429", UnavailableError), (b"503", UnavailableError)],
)
def test_http_status_selects_error_class(server, status, error_class):
    with pytest.raises(error_class, match=r"^message$"):
        RemoteShardReader(server.url, HttpSettings()).query_serialized(0, "visits.record", status)


def test_response_of_another_service_is_an_input_error(server, monkeypatch):
    monkeypatch.setattr("ripplecast.streams.client.remote_reader.serialize", lambda _: b"200")
    with pytest.raises(InvalidInputError, match="is not a Ripplecast worker"):
        RemoteShardReader(server.url, HttpSettings()).get_shard_count("visits")


@pytest.mark.parametrize("body", [b"", b"{}", serialize({}), serialize({"other": b""}), serialize({"user": b"\xa1a"})])
def test_malformed_arguments_are_an_input_error(body):
    with pytest.raises(InvalidInputError, match="invalid arguments"):
        deserialize_arguments(ERASURE_QUERIES["visits"], body)
