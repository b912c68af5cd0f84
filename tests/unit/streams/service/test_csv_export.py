import polars as pl

from ripplecast.streams.service.csv_export import encode_safe_csv


def test_only_text_that_starts_a_formula_is_escaped():
    frame = pl.DataFrame({"=a": ["=1", " +1", "@x", "a;-1", "a-1", None], "n": [-1] * 6})
    lines = b"".join(encode_safe_csv([frame[:2], frame[2:]])).decode().splitlines()
    assert lines == ["'=a,n", "'=1,-1", "' +1,-1", "'@x,-1", "a;'-1,-1", "a-1,-1", ",-1"]
