"""CPU for decoding messages and reading files, on synthetic events, beside a plain decoder and a bare Polars sort."""

import argparse
import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from compression import zstd
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec
import numpy as np
import polars as pl
from publicsuffixlist import PublicSuffixList

from ripplecast.streams.config.settings import Settings
from ripplecast.streams.ingest.discovery import find_log_files
from ripplecast.streams.ingest.event_log import read_event_log
from ripplecast.streams.ingest.messages import MessageDecoder
from ripplecast.streams.schema.rows import STREAMS, Stream

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.schema_registry import run_schema_registry

START_MS = 1_704_067_200_000
PART_ROWS = 1_000_000
POLARS_FORMATS = ("parquet", "csv", "ndjson")
MAX_WORKBOOK_ROWS = 50_000
ACCESS_LOG_LINE = pl.format(
    '192.0.2.1 - {} [{}] "GET {} HTTP/1.1" 200 900 "-" "Browser/1.0"',
    "user_id",
    pl.col("ts").dt.strftime("%d/%b/%Y:%H:%M:%S %z"),
    "page",
)
WRITERS: dict[str, Callable[[pl.DataFrame, Path], object]] = {
    "parquet": pl.DataFrame.write_parquet,
    "csv": pl.DataFrame.write_csv,
    "ndjson": pl.DataFrame.write_ndjson,
    "csv.zst": lambda frame, path: path.write_bytes(zstd.compress(frame.write_csv().encode())),
    "utf-16.csv": lambda frame, path: path.write_text(frame.write_csv(), "utf-16"),
    "json": pl.DataFrame.write_json,
    "log": lambda frame, path: path.write_text("\n".join(frame.select(ACCESS_LOG_LINE).to_series())),
    "xlsx": lambda frame, path: frame.with_columns(pl.col("ts").dt.replace_time_zone(None)).write_excel(path),
}


def generate_events(stream: Stream, count: int, seed: int = 0) -> pl.DataFrame:
    """Return `count` unordered events with ISO times. Pages are URLs, and one in five carries a tracking parameter."""
    rng = np.random.default_rng(seed)
    drawn = pl.DataFrame({name: rng.integers(0, 10**6, count) for name in ("user", "item", "token")})
    item = pl.col("item")
    tracking = (
        pl.when(pl.col("token") % 5 == 0).then(pl.format("?utm_source=mail&fbclid={}", "token")).otherwise(pl.lit(""))
    )
    stream_columns = {
        "visits": {"page": pl.format("https://www.site{}.com/articles/{}{}", item % 20, item, tracking)},
        "clicks": {"category": pl.format("category {}", item % 189), "ad_id": pl.format("ad{}", item)},
        "feedback": {
            "type": pl.lit("feedback"),
            "effort_id": pl.format("e{}", item % 5000),
            "brand_id": pl.format("b{}", item % 50),
            "text": pl.format("What a great idea, I would buy {} of these", item),
        },
    }[stream]
    times = pl.Series(START_MS + rng.integers(0, 150 * 86_400_000, count)).cast(pl.Datetime("ms", "UTC"))
    return drawn.select(user_id=pl.format("u{}", "user"), ts=times, **stream_columns)


def create_plain_decoder() -> Callable[[list[bytes]], pl.DataFrame]:
    """Return a baseline decoder that uses `json` and validates nothing."""
    domain = cache(PublicSuffixList().privatesuffix)

    def decode_row(message: bytes) -> dict[str, object]:
        event = json.loads(message)
        event["ts"] = int(datetime.fromisoformat(event["ts"]).timestamp() * 1000)
        if "page" in event:
            url = urlsplit(event["page"])
            parameters = [pair for pair in parse_qsl(url.query) if not pair[0].startswith(("utm_", "fbclid"))]
            event["page"] = url._replace(netloc=url.netloc.lower(), query=urlencode(parameters), fragment="").geturl()
            event["network"] = domain(url.hostname)
        return event

    return lambda messages: pl.DataFrame(list(map(decode_row, messages)))


def measure_cpu_time(run: Callable[[], object], repeats: int = 1) -> float:
    """Return the mean CPU time of `run`, in seconds."""
    start = time.process_time()
    for _ in range(repeats):
        run()
    return (time.process_time() - start) / repeats


def measure_messages(stream: Stream, size: int) -> dict[str, float]:
    """Return the CPU microseconds per message for batches of `size` messages."""
    messages = generate_events(stream, size).write_ndjson().encode().splitlines()
    source_positions = pl.select(source=pl.lit("topic"), partition=pl.lit(0, pl.Int32), position=pl.int_range(size))
    decoder, plain, now_ms = MessageDecoder(stream, Settings()), create_plain_decoder(), time.time_ns() // 10**6
    assert len(decoder.decode(messages, source_positions, now_ms).rows) == len(plain(messages)) == size
    repeats = max(3, 20_000 // size)
    runs = {"ripplecast": lambda: decoder.decode(messages, source_positions, now_ms), "plain": lambda: plain(messages)}
    return {name: round(measure_cpu_time(run, repeats) / size * 1e6, 2) for name, run in runs.items()}


def measure_framed_messages(stream: Stream, size: int) -> dict[str, float]:
    """Return the CPU microseconds per message for the same `size` events in each Schema Registry format, and plain."""
    events = generate_events(stream, size).with_columns(pl.col("ts").dt.epoch("ms")).to_dicts()
    source_positions = pl.select(source=pl.lit("topic"), partition=pl.lit(0, pl.Int32), position=pl.int_range(size))
    costs, now_ms = {}, time.time_ns() // 10**6
    with run_schema_registry() as registry:
        for name in ("plain", "JSON", "AVRO", "PROTOBUF"):
            is_plain = name == "plain"
            messages = list(map(msgspec.json.encode, events)) if is_plain else registry.frame_events(name, events)
            decoder = MessageDecoder(stream, Settings(schema_registry_url=None if is_plain else registry.url))
            decode = partial(decoder.decode, messages, source_positions, now_ms)
            assert len(decode().rows) == size
            costs[name] = round(measure_cpu_time(decode, max(3, 20_000 // size)) / size * 1e6, 2)
    return costs


def measure_file(suffix: str, rows: int, with_peer: bool) -> dict[str, float]:
    """Return the CPU microseconds per row for reading and sorting `rows` visits. `suffix` is a key of `WRITERS`."""
    rows = min(rows, MAX_WORKBOOK_ROWS) if suffix == "xlsx" else rows
    settings = Settings(preset=("access-log",) if suffix == "log" else ())
    with tempfile.TemporaryDirectory() as temporary_directory:
        logs = Path(temporary_directory, "logs")
        logs.mkdir()
        for part, first in enumerate(range(0, rows, PART_ROWS)):
            frame = generate_events("visits", min(PART_ROWS, rows - first), part)
            WRITERS[suffix](frame, logs / f"visits-{part}.{suffix}")

        def read_with_ripplecast() -> None:
            log = read_event_log(
                find_log_files([logs], {}, settings), settings, Path(temporary_directory), lambda _: None
            )
            assert sum(len(block) for block in log.iter_blocks("visits", 500_000)) == rows

        def sort_with_polars() -> None:
            frame = getattr(pl, f"scan_{suffix}")(logs / "*").collect()
            times = pl.col("ts") if suffix == "parquet" else pl.col("ts").str.to_datetime("%+")
            frame.with_columns(times).sort("ts")

        runs = {"ripplecast": read_with_ripplecast} | (
            {"polars, unchecked": sort_with_polars} if with_peer and suffix in POLARS_FORMATS else {}
        )
        return {name: round(measure_cpu_time(run) / rows * 1e6, 2) for name, run in runs.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="visits in each format")
    parser.add_argument("--formats", default=",".join(WRITERS))
    parser.add_argument("--no-peer", action="store_true", help="leave out Polars, which needs the log to fit in memory")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    costs = {
        f"{stream}, {size} messages": measure_messages(stream, size) for stream in STREAMS for size in (200, 100_000)
    }
    costs |= {
        f"{stream}, {size} framed messages": measure_framed_messages(stream, size)
        for stream in STREAMS
        for size in (200, 20_000)
    }
    costs |= {name: measure_file(name, arguments.rows, not arguments.no_peer) for name in arguments.formats.split(",")}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    if arguments.json:
        print(json.dumps({"cpu_us_per_event": costs, "peak_mb": peak}))
    else:
        print("CPU µs per event", *(f"{name}: {value}" for name, value in costs.items()), f"peak: {peak} MB", sep="\n")
