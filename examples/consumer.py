"""Prints each forecast as it arrives. Usage: python consumer.py [HOST:PORT [TOPIC]]"""

import json
import sys

from kafka import KafkaConsumer

broker = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:9092"
topic = sys.argv[2] if len(sys.argv) > 2 else "feedback-forecasts"

last_sequences: dict[str, int] = {}
for message in KafkaConsumer(topic, bootstrap_servers=broker, auto_offset_reset="earliest"):
    forecast = json.loads(message.value)
    effort_id = forecast["effort_id"]
    if forecast["sequence"] > last_sequences.get(effort_id, -1):  # a redelivered message has the same sequence
        last_sequences[effort_id] = forecast["sequence"]
        last_horizon = forecast["horizons"][-1]
        print(
            f"{effort_id!r}: {forecast['observed']} so far, about {last_horizon['estimate']:.0f} in the end", flush=True
        )
