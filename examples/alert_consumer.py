"""Prints each post that breaks out. Usage: python alert_consumer.py [HOST:PORT [TOPIC]]"""

import json
import sys

from kafka import KafkaConsumer

broker = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:9092"
topic = sys.argv[2] if len(sys.argv) > 2 else "feedback-alerts"

alerted_ids: set[str] = set()
# With a group, a restarted consumer continues where it stopped.
for message in KafkaConsumer(
    topic, bootstrap_servers=broker, group_id=f"{topic}-example", auto_offset_reset="earliest"
):
    alert = json.loads(message.value)
    if alert["effort_id"] not in alerted_ids:  # a worker that crashes may send an alert again
        alerted_ids.add(alert["effort_id"])
        quantiles = alert["horizons"][-1]["quantiles"]
        print(
            f"{alert['brand_id']!r}: {alert['effort_id']!r} is breaking out, at {alert['times_usual']:.1f} times the "
            f"usual: {alert['observed']} so far, {quantiles['0.1']} to {quantiles['0.9']} in the end",
            flush=True,
        )
