"""Validation of the host names, addresses and URLs in settings and in request headers."""

import ipaddress
import re
from urllib.parse import urlsplit


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def parse_host(address: str) -> str | None:
    """Return the host of `address`, which is HOST or HOST:PORT with IPv6 in brackets; None if it is malformed."""
    match = re.fullmatch(r"(?:([\w-]{1,63}(?:\.[\w-]{1,63})*\.?)|\[([0-9a-fA-F:.]+)\])(?::([0-9]{1,5}))?", address)
    return (match[1] or match[2]).lower() if match and int(match[3] or 0) <= 65535 else None


def validate_url(setting_name: str, url: str) -> str:
    """Return the host of the HTTP or HTTPS `url`, or raise `ValueError` naming `setting_name`."""
    try:
        parts = urlsplit(url)
        host = parse_host(parts.netloc) if parts.scheme in ("http", "https") else None
    except ValueError:
        host = None
    if not host:  # the value is not quoted, because a malformed URL may hold a password
        raise ValueError(f"{setting_name} must be http://HOST[:PORT] or https://HOST[:PORT], with an optional path")
    return host
