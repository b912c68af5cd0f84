"""The program that `query_process` starts. It reads one line of JSON `Settings`, and prints the URL that it serves."""

import asyncio
import os
import sys
from collections.abc import Iterator

import msgspec

from ..streams.client.remote_reader import RemoteShardReader
from ..streams.client.tailing import tail_topic
from ..streams.config.settings import Settings
from ..streams.kafka.connection import translate_kafka_errors
from ..streams.kafka.topics import TopicNames
from ..streams.worker.logs import configure_json_logging
from .routes import build_routes
from .server import run_server

_NICENESS = 5  # below the worker, and above the periodic fit, for which nobody waits


async def serve_queries(settings: Settings) -> None:
    """Serve the JSON API over the worker at `settings.worker_url`, until standard input closes."""

    def read_dead_letters() -> Iterator[bytes]:
        with translate_kafka_errors():
            yield from tail_topic(TopicNames(settings).dead_letters, settings, from_start=True, to_end=True)

    shards = RemoteShardReader(settings.worker_url, settings)
    async with run_server(build_routes(shards, settings, dict, read_dead_letters=read_dead_letters), settings) as url:
        print(url, flush=True)
        await asyncio.to_thread(sys.stdin.buffer.read)
        os._exit(0)  # a normal exit would wait for the running queries


def main() -> None:
    """Read the settings, and serve."""
    os.nice(_NICENESS)
    settings = msgspec.json.decode(sys.stdin.buffer.readline(), type=Settings)
    configure_json_logging(settings.log_level)
    asyncio.run(serve_queries(settings))


if __name__ == "__main__":
    main()
