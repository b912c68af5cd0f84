"""A plain Faust app: one agent and one RocksDB Table for each stream. Usage: BROKER GROUP STATE STREAM=TOPIC..."""

import sys
from typing import Any

import faust
from plain_tables import HANDLERS

broker, group, state, *inputs = sys.argv[1:]
app = faust.App(
    group, broker=f"kafka://{broker}", store="rocksdb://", datadir=state, topic_partitions=4, web_enabled=False
)


def add_agent(stream: str, topic: str) -> None:
    table, handler = app.Table(stream), HANDLERS[stream]

    async def agent(events: Any) -> None:
        async for event in events:
            handler(event, table.get, table.__setitem__)

    app.agent(app.topic(topic, key_serializer="raw", value_serializer="json"), name=stream)(agent)


for pair in inputs:
    add_agent(*pair.split("="))
faust.Worker(app, loglevel="error", quiet=True).execute_from_commandline()
