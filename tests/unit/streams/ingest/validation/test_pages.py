import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ripplecast.streams.ingest.validation.pages import PageNormalizer
from support.ingest import START_MS, decode_messages


def normalize_page(page, **overrides):
    (row,) = decode_messages("visits", [{"user_id": "u", "page": page, "ts": START_MS}], **overrides).rows
    return row["page"], row["network"]


@pytest.mark.parametrize(
    "page",
    [
        "https://example.com/A?id=1",
        "HTTP://Example.COM:80/A?id=1#top",
        "//name:secret@example.com./A?id=1&",
        "example.com/A?utm_source=x&UTM_medium=y&id=1&fbclid=z",
        "https://example.com:443/A?gclid=1&id=1&__cft__[0]=x#a?b=c",
    ],
)
def test_equivalent_urls_normalize_to_one_page(page):
    assert normalize_page(page) == ("https://example.com/A?id=1", "example.com")


@pytest.mark.parametrize(
    ("page", "network"),
    [
        ("https://www.facebook.com/profile.php?id=1", "facebook.com"),
        ("https://www.facebook.com/profile.php?id=2", "facebook.com"),
        ("https://news.bbc.co.uk/?not_utm_a=1&q=utm_b=2", "bbc.co.uk"),
        ("https://ann.github.io/#/route", "ann.github.io"),
        ("https://10.0.0.1:8080/", "10.0.0.1"),
        ("https://intranet/", "intranet"),
        ("/products/1?utm_source=x#y", "site"),
        ("index.html", "site"),
        ("Report.draft/Summary", "site"),
        ("28878", "site"),
    ],
)
def test_normalized_urls_and_non_urls_are_unchanged(page, network):
    assert normalize_page(page) == (page, network)


def test_bare_host_normalizes_to_root_path():
    names = ["https://example.com", "example.com", "http://example.com?utm_source=x", "https://example.com/#"]
    assert {normalize_page(name)[0] for name in names} == {"https://example.com/"}


def test_network_precedence_is_field_then_longest_rule_then_domain():
    rules = ["example.com=all", "*.Shop.example.com=shop"]
    hosts = ["example.com", "a.shop.example.com", "notexample.com"]
    assert [normalize_page(f"https://{host}/", network_rules=rules)[1] for host in hosts] == [
        "all",
        "shop",
        "notexample.com",
    ]
    assert [normalize_page(page, network_rules=["*=rest"])[1] for page in ("https://a.com/", "17")] == ["rest", "rest"]
    visits = [
        {"user_id": "u", "page": "https://example.com/", "ts": START_MS, "network": name} for name in ("own", None)
    ]
    assert decode_messages("visits", visits, network_rules=rules).get_column("network") == ["own", "all"]


URL_TOKENS = [
    "http://",
    "//",
    "A.com",
    "www.",
    "é",
    "İ",
    ":80",
    "@",
    ".",
    "/",
    "?",
    "&",
    "#",
    "!",
    "utm_a=",
    "id=1",
    " ",
]


@settings(max_examples=60)
@given(st.lists(st.lists(st.sampled_from(URL_TOKENS), max_size=10).map("".join), min_size=20, max_size=20))
def test_normalization_is_idempotent(suffixes):
    pages = pl.Series(
        [(prefix + suffix).strip() for suffix in suffixes for prefix in ("", "https://a.com/", "www.b.com")]
    )
    normalized, networks = PageNormalizer(()).normalize_pages(pages)
    renormalized, renormalized_networks = PageNormalizer(()).normalize_pages(normalized)
    assert (renormalized.to_list(), renormalized_networks.to_list()) == (normalized.to_list(), networks.to_list())
