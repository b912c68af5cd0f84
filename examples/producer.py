"""Publishes one effort and three responses to it. Usage: python producer.py [HOST:PORT [TOPIC]]"""

import json
import sys
import time

from kafka import KafkaProducer

broker = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:9092"
topic = sys.argv[2] if len(sys.argv) > 2 else "brand-feedback"

effort = {"effort_id": f"post-{time.time_ns()}", "brand_id": "acme", "ts": time.time()}
events = [{**effort, "type": "effort", "kind": "photo", "text": "Which colour should we make next?"}]
for user in ("u1", "u2", "u3"):
    # With an event_id, a response counts once however often it is sent.
    response = {"type": "feedback", "user_id": user, "ts": time.time(), "event_id": f"{effort['effort_id']}/{user}"}
    events.append({**effort, **response})

producer = KafkaProducer(bootstrap_servers=broker)
for event in events:
    producer.send(topic, json.dumps(event).encode()).get(timeout=30)
producer.close()
print(f"published {effort['effort_id']}")
