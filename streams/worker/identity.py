"""A worker's identity, which it publishes as its Kafka client id: `ripplecast@<url>#<worker id>`.

The group's description then gives the URL of each shard's owner. The worker id distinguishes processes that advertise
the same URL, such as a worker and its restart. It is a URL fragment, so a release that takes everything after `@` as
the URL still reaches the worker.
"""

import secrets
import socket
from dataclasses import dataclass, field
from urllib.parse import urlsplit

_CLIENT_ID_PREFIX = "ripplecast@"


@dataclass(frozen=True)
class WorkerIdentity:
    """The `url` at which other workers reach this process, and its random `worker_id`."""

    url: str
    worker_id: str = field(default_factory=lambda: secrets.token_hex(8))

    @property
    def client_id(self) -> str:
        """The Kafka client id of the worker's agents."""
        return f"{_CLIENT_ID_PREFIX}{self.url}#{self.worker_id}"


def resolve_reachable_url(server_url: str, broker: str) -> str:
    """Return `server_url`, with a wildcard host replaced by this machine's address on the route to `broker`."""
    url = urlsplit(server_url)
    if url.hostname not in ("0.0.0.0", "::"):
        return server_url
    broker_url = urlsplit(f"//{broker}")
    family = socket.AF_INET if url.hostname == "0.0.0.0" else socket.AF_INET6
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as route:
            route.connect((broker_url.hostname, broker_url.port or 9092))  # selects a route, and sends nothing
            address = route.getsockname()[0]
    except OSError:
        address = socket.getfqdn()
    return url._replace(netloc=f"[{address}]:{url.port}" if ":" in address else f"{address}:{url.port}").geturl()


def parse_worker_url(client_id: str) -> str:
    """Return the URL in `client_id`, which may lack a worker id."""
    return client_id.removeprefix(_CLIENT_ID_PREFIX).partition("#")[0]
