"""Secrets. They come only from files, which keeps them out of process lists, environments and logs."""

from pathlib import Path

from ...core.errors import InvalidInputError


def read_secret(path: str) -> str:
    """Return the single line of text in the file at `path`."""
    try:
        secret = Path(path).read_text("utf-8-sig").strip()
    except UnicodeError:
        raise InvalidInputError(f"the secret file {path} is not UTF-8 text") from None
    if len(secret.splitlines()) != 1:
        raise InvalidInputError(f"the secret file {path} {'has several lines' if secret else 'is empty'}")
    return secret
