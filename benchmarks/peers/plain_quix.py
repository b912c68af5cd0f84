"""A Quix Streams app with RocksDB state for each stream. Usage: BROKER GROUP STATE STREAM=TOPIC..."""

import sys

from plain_tables import HANDLERS
from quixstreams import Application

broker, group, state, *inputs = sys.argv[1:]
app = Application(broker, consumer_group=group, state_dir=state, auto_offset_reset="earliest", loglevel="WARNING")


def add_pipeline(stream: str, topic: str) -> None:
    handler = HANDLERS[stream]
    app.dataframe(app.topic(topic)).update(lambda event, state: handler(event, state.get, state.set), stateful=True)


for pair in inputs:
    add_pipeline(*pair.split("="))
app.run()
