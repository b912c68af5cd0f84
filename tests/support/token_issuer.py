"""A mock OAuth 2.0 issuer on loopback. Its unsigned tokens suit a broker in Kafka's unsecured JWT mode."""

import base64
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus


def create_unsigned_token(subject, lifetime_s):
    """Return a JWT for `subject` that expires in `lifetime_s` seconds."""
    parts = ({"alg": "none"}, {"sub": subject, "iat": time.time() - 3600, "exp": time.time() + lifetime_s})
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


class _TokenHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.forms.append(dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode())))
        credentials = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        client_id, secret = map(unquote_plus, credentials.split(":"))
        status, result = 401, {"error": "invalid_client"}
        if secret == self.server.secret:
            self.server.tokens.append(create_unsigned_token(client_id, self.server.lifetime_s))
            status, result = 200, {"access_token": self.server.tokens[-1], "expires_in": self.server.lifetime_s}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(result).encode())

    def log_message(self, *args):
        pass


@contextmanager
def run_token_issuer(secret, lifetime_s):
    """Yield a server with its `url`, the `forms` that it has received and the `tokens` that it has issued."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _TokenHandler) as server:
        server.secret, server.lifetime_s, server.forms, server.tokens = secret, lifetime_s, [], []
        server.url = f"http://127.0.0.1:{server.server_port}/token"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
