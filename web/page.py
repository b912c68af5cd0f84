"""Renders the single HTML page that serves as both the dashboard and the saved report."""

import base64
import gzip
import hashlib
import json
import re
import secrets
from collections.abc import Mapping
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from string import Template

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_DOCUMENT_PATTERN = re.compile(r'<script type="text/plain" id="saved-([\w-]+)">([A-Za-z0-9+/=]*)</script>')
_VENDORED_MODULE_NAMES = {"vendor/preact": "preact", "vendor/preact-hooks": "preact/hooks"}


def get_plotly_path() -> Path:
    """Return the path of the plotly.js bundled with the plotly package, without importing that package."""
    return Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))


def render_dashboard_page() -> str:
    """Return the HTML of the dashboard, which loads plotly.js and its data from the server."""
    nonce = secrets.token_hex()
    return _render_page(f'<script nonce="{nonce}" src="plotly.min.js"></script>', "", nonce, connect_source="'self'")


def encode_document(data: bytes) -> str:
    """Return the JSON `data` gzipped and in Base64, so that its content cannot close the enclosing element."""
    return base64.b64encode(gzip.compress(data, 3, mtime=0)).decode()


def decode_document(text: str) -> bytes:
    """Invert `encode_document`."""
    return gzip.decompress(base64.b64decode(text))


def parse_report_page(html: str) -> dict[str, str]:
    """Return the encoded documents, by name, that `render_report_page` embedded in `html`."""
    return dict(_DOCUMENT_PATTERN.findall(html))


def render_report_page(documents: Mapping[str, str]) -> str:
    """Return self-contained HTML that embeds plotly.js and the encoded `documents`, by name."""
    documents_html = "\n".join(
        f'<script type="text/plain" id="saved-{name}">{text}</script>' for name, text in documents.items()
    )
    # The report is reproducible, yet no text in it can contain the nonce, because that is a hash of all such text.
    nonce = hashlib.sha256(documents_html.encode()).hexdigest()
    plotly_html = f'<script nonce="{nonce}">{get_plotly_path().read_text("utf-8")}</script>'
    return _render_page(plotly_html, documents_html, nonce, connect_source="'none'")


def _render_page(plotly_html: str, documents_html: str, nonce: str, *, connect_source: str) -> str:
    """Fill in the template. The Content Security Policy runs only scripts with `nonce`, and the modules they import."""
    policy = (
        f"default-src 'none'; script-src 'nonce-{nonce}'; connect-src {connect_source}; "
        "style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'"
    )
    return Template((_STATIC_DIRECTORY / "page.html").read_text("utf-8")).substitute(
        policy=policy,
        style=(_STATIC_DIRECTORY / "style.css").read_text("utf-8"),
        documents=documents_html,
        plotly=plotly_html,
        import_map=_build_import_map(),
        nonce=nonce,
    )


@cache
def _build_import_map() -> str:
    """Map each module's name to its source as a data URL, because browsers load no module from a file URL."""
    imports = {}
    for path in sorted(_STATIC_DIRECTORY.rglob("*.js")):
        name = path.relative_to(_STATIC_DIRECTORY).with_suffix("").as_posix()
        source = path.read_bytes() + f"\n//# sourceURL={name}.js".encode()
        url = f"data:text/javascript;base64,{base64.b64encode(source).decode()}"
        imports[_VENDORED_MODULE_NAMES.get(name, name)] = url
    return json.dumps({"imports": imports})
