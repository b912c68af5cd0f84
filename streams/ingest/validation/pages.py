"""URL normalization, and the assignment of each page to a network."""

import re
from functools import cache, lru_cache
from typing import Any, NamedTuple

import polars as pl

from ..formats.columns import factorize_strings, find_true_indices

DEFAULT_NETWORK = "site"
"""The network of a page that is not a URL."""

_TRACKING_PARAMETER_PATTERN = (
    "(?i-u:utm_[a-z_]*|fbclid|gclid|gclsrc|dclid|gbraid|wbraid|gad_source|gad_campaignid|srsltid|msclkid|twclid|ttclid"
    r"|yclid|igshid|li_fat_id|mc_cid|mc_eid|mkt_tok|_ga|_gl|_hsenc|_hsmi|mibextid|__tn__|__cft__[\[\]%0-9bd]*)=[^&#]*"
)
# A URL up to the start of its path. Without a scheme, it must be distinguishable from a file name.
_ORIGIN_PATTERN = (
    r"(?i-u)^(?:(?:https?:)?//(?u:[^/?#])+/?|[a-z0-9-]+\.[a-z0-9.:-]+/|www\.[a-z0-9.:-]+|[a-z0-9.-]+\.(?:com|org|net)$)"
)
_ORIGIN_COMPONENTS_PATTERN = re.compile(
    r"(?P<scheme>(?:https?:)?//)?(?:.*@)?(?P<host>[\w.-]*\w|\[[\da-f:.]+\])\.*(?::(?P<port>\d*))?/?"
)
_MAX_HOST_BYTES = 253
_ORIGIN_CACHE_SIZE = 100_000

# A fragment that starts with ! or / is a route of a single-page application. It identifies a page, so it is kept.
_STRIP_TRACKING_AND_FRAGMENT = (
    pl.first()
    .str.replace_all(rf"#[^!/](?s:.*)|&{_TRACKING_PARAMETER_PATTERN}", "")
    .str.replace_all(rf"\?(?:{_TRACKING_PARAMETER_PATTERN}|[?&])+", "?")
    .str.replace(r"(?:[?&\s]|#[!/]?)+$", "")
)


class _ResolvedOrigin(NamedTuple):
    origin: str | None
    """The normalized origin, or None if the page is not a URL."""
    network: str


class PageNormalizer:
    """Normalizes pages, and derives their networks from `network_rules` (HOST=NETWORK) or the registrable domain."""

    def __init__(self, network_rules: tuple[str, ...]) -> None:
        rules = (rule.partition("=") for rule in network_rules)
        self._networks_by_host = {
            host.strip().lower().removeprefix("*."): network.strip() for host, _, network in rules
        }
        self._resolve_origin_cached = lru_cache(maxsize=_ORIGIN_CACHE_SIZE)(self._resolve_origin)

    def normalize_pages(self, pages: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Return the normalized `pages` and the network of each. Normalization is idempotent."""
        origins = pages.str.extract(_ORIGIN_PATTERN, 0)
        distinct_origins, codes = factorize_strings(origins)
        resolved = list(map(self._resolve_origin_cached, distinct_origins))
        networks = pl.Series([entry.network for entry in resolved], dtype=pl.String).gather(codes)
        if not any(entry.origin for entry in resolved):
            return pages, networks
        normalized_origins = pl.Series([entry.origin for entry in resolved], dtype=pl.String).gather(codes)
        if any(entry.origin not in (None, origin) for entry, origin in zip(resolved, distinct_origins, strict=True)):
            pages = (normalized_origins + pages.str.strip_prefix(origins)).fill_null(pages).alias(pages.name)
        rows_to_strip = find_true_indices(pages.str.contains("[?#&]") & normalized_origins.is_not_null())
        if len(rows_to_strip):
            stripped = pages.gather(rows_to_strip).to_frame().select(_STRIP_TRACKING_AND_FRAGMENT).to_series()
            pages = pages.clone().scatter(rows_to_strip, stripped)
        return pages, networks

    def _resolve_origin(self, origin: str | None) -> _ResolvedOrigin:
        match = None
        if origin and len(origin) < 2 * _MAX_HOST_BYTES:
            match = _ORIGIN_COMPONENTS_PATTERN.fullmatch(origin.lower())
        if not match or not _is_valid_host(match["host"], has_scheme=bool(match["scheme"])):
            return _ResolvedOrigin(None, self._networks_by_host.get("*", DEFAULT_NETWORK))
        port = "" if match["port"] in (None, "", "80", "443") else ":" + match["port"]
        return _ResolvedOrigin(f"https://{match['host']}{port}/", self._resolve_network(match["host"]))

    def _resolve_network(self, host: str) -> str:
        labels = host.split(".")
        for suffix in (*(".".join(labels[start:]) for start in range(len(labels))), "*"):
            if suffix in self._networks_by_host:
                return self._networks_by_host[suffix]
        is_ip_address = labels[-1].isdigit() or ":" in host
        return host if is_ip_address else _load_public_suffix_list().privatesuffix(host) or host


def _is_valid_host(host: str, *, has_scheme: bool) -> bool:
    """Return whether `host` is within the DNS length limit and, unless `has_scheme`, has a known public suffix."""
    if len(host.encode()) > _MAX_HOST_BYTES:
        return False
    return has_scheme or bool(_load_public_suffix_list().publicsuffix(host, accept_unknown=False))


@cache
def _load_public_suffix_list() -> Any:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList()
