"""Click types for output paths. They reject an unwritable path before the command does its work."""

import os
from pathlib import Path
from typing import Any

import click


class _OutputPath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        """Also require a writable parent: any ancestor for a directory, which is created with its parents."""
        if value != "-" and not (path := Path(value).absolute()).exists():
            parent = next(parent for parent in path.parents if parent.exists()) if self.dir_okay else path.parent
            if not (parent.is_dir() and os.access(parent, os.W_OK)):
                self.fail(f"cannot create {value}, because {parent} is not a writable directory", param, ctx)
        return super().convert(value, param, ctx)


OUTPUT_DIRECTORY = _OutputPath(file_okay=False, writable=True, path_type=Path)
OUTPUT_FILE = _OutputPath(dir_okay=False, readable=False, writable=True, allow_dash=True)
