"""Download of object-store and HTTP URLs, so that the readers, which read a file more than once, see local files."""

from pathlib import Path, PurePosixPath

from ...core.errors import InvalidInputError

_EXTRAS_BY_SCHEME = {
    "s3": "s3",
    "s3a": "s3",
    "gs": "gcs",
    "gcs": "gcs",
    "az": "azure",
    "abfs": "azure",
    "abfss": "azure",
}


def download_url(url: str, directory: Path) -> Path:
    """Copy the object, the prefix or the matches of the glob at `url` into `directory`, and return the local path.

    The copy keeps the remote directory names, which give the event kind and the partition columns.
    """
    import fsspec

    scheme = url.partition("://")[0]
    public_url = f"{scheme}://{url.partition('://')[2].partition('?')[0].rpartition('@')[2]}"  # without credentials
    try:
        filesystem, remote_path = fsspec.url_to_fs(url)
        if scheme in ("http", "https"):
            remote_files, local_path = {remote_path: public_url}, public_url
        else:
            matches = filesystem.expand_path(remote_path, recursive=True)
            remote_files, local_path = {path: path for path in matches if filesystem.isfile(path)}, remote_path
        if not remote_files:
            raise FileNotFoundError
        for remote_file, name in remote_files.items():
            target = _get_local_path(directory, name)
            target.parent.mkdir(parents=True, exist_ok=True)
            filesystem.get_file(remote_file, str(target))
    except ImportError as error:
        remedy = f"install ripplecast[{_EXTRAS_BY_SCHEME[scheme]}]" if scheme in _EXTRAS_BY_SCHEME else str(error)
        raise InvalidInputError(f"{public_url} cannot be read: {remedy}") from None
    except FileNotFoundError:
        raise InvalidInputError(f"{public_url} does not exist") from None
    except Exception as error:  # each backend has its own error classes
        reason = str(error).replace(url, public_url).partition("\n")[0] or type(error).__name__
        raise InvalidInputError(f"{public_url} cannot be read: {reason}") from None
    return _get_local_path(directory, local_path)


def _get_local_path(directory: Path, remote_path: str) -> Path:
    """An object's key may contain `..`, which must not lead out of `directory`."""
    parts = PurePosixPath(remote_path.split("://")[-1].lstrip("/")).parts
    return directory.joinpath(*("%2E%2E" if part == ".." else part for part in parts))
