"""Time from publishing feedback to reading a forecast that counts it, under a steady load; and an idle worker's CPU.

The load generator and the broker share the machine with the worker, and at first the broker's JVM takes most of a core
to compile itself. All events are synthetic.
"""

import argparse
import json
import multiprocessing
import random
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import msgspec
import numpy as np
from confluent_kafka import OFFSET_END, Consumer, TopicPartition
from environment import BenchmarkDeployment, get_cpu_time_s, run_broker
from kafka_events import generate_messages
from processes import RIPPLECAST_EXECUTABLE

_TEXTS = ("love this", "not for me", "where can I buy one?", "")
_STEP_S = 0.005


class Forecast(msgspec.Struct):
    effort_id: str
    observed: int


def read_forecasts(broker: str, topic: str, partitions: int, parent: Connection) -> None:
    """In a child process, record when each observed count is consumed, and send the record to `parent`."""
    consumer = Consumer({"bootstrap.servers": broker, "group.id": "benchmark", "fetch.wait.max.ms": 10})
    consumer.assign([TopicPartition(topic, index, OFFSET_END) for index in range(partitions)])
    consumer.poll(1)
    parent.send(None)
    decode, observations = msgspec.json.Decoder(Forecast).decode, defaultdict(list)
    while not parent.poll():
        messages, now = consumer.consume(2000, 0.005), time.time()
        for forecast in (decode(message.value()) for message in messages):
            observations[forecast.effort_id].append((forecast.observed, now))
    parent.send(dict(observations))


def generate_load(
    name: str, posts: int, feedback_share: float, viral_share: float
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield events without end: `feedback_share` are feedback, of which `viral_share` go to one effort."""
    rng = random.Random(0)
    while True:
        user, kind = f"u{rng.randrange(200_000)}", rng.random()
        if kind < feedback_share:
            # Attention is heavy-tailed: the busiest tenth of the posts gets about half of it.
            post = int(posts * rng.random() ** 3)
            effort, brand = ("viral", "b0") if rng.random() < viral_share else (f"{name}{post}", f"b{post % 20}")
            fields = {"effort_id": effort, "brand_id": brand, "text": rng.choice(_TEXTS)}
            yield "feedback", {"type": "feedback", "user_id": user, **fields}
        elif kind < (1 + feedback_share) / 2:
            yield "visits", {"user_id": user, "page": f"https://example.org/{rng.randrange(100_000)}"}
        else:
            yield "clicks", {"user_id": user, "category": f"c{rng.randrange(189)}"}


def publish_at_rate(
    deployment: BenchmarkDeployment, events: Iterator[tuple[str, dict[str, Any]]], rate: int, seconds: float
) -> dict[str, list[float]]:
    """Return the scheduled send time of each response, which avoids coordinated omission if the sender lags."""
    start_time, sent = time.time(), defaultdict(list)
    input_topics = deployment.topic_names.inputs
    for step in range(round(seconds / _STEP_S)):
        time.sleep(max((scheduled_time := start_time + step * _STEP_S) - time.time(), 0))
        for _ in range(round(rate * _STEP_S)):
            stream, event = next(events)
            deployment.producer.produce(
                input_topics[stream], msgspec.json.encode({**event, "ts": int(scheduled_time * 1000)})
            )
            if stream == "feedback":
                sent[event["effort_id"]].append(scheduled_time)
        deployment.producer.poll(0)
    deployment.producer.flush()
    return sent


def launch_efforts(deployment: BenchmarkDeployment, efforts: dict[str, str]) -> None:
    """Publish `efforts`, a mapping of effort id to brand id, and wait until they are processed."""
    events = (
        {"type": "effort", "effort_id": effort, "brand_id": brand, "ts": time.time()}
        for effort, brand in efforts.items()
    )
    deployment.send_messages(("feedback", None, msgspec.json.encode(event)) for event in events)
    deployment.wait_until_processed()


def measure_latency(
    deployment: BenchmarkDeployment,
    name: str,
    options: argparse.Namespace,
    feedback_share: float,
    viral_share: float = 0,
) -> dict[str, int]:
    """Run one scenario and return the percentiles of its latency."""
    launch_efforts(deployment, {f"{name}{post}": f"b{post % 20}" for post in range(options.posts)})
    context = multiprocessing.get_context("spawn")
    parent_end, child_end = context.Pipe()
    context.Process(
        target=read_forecasts,
        args=(
            ",".join(deployment.settings.broker),
            deployment.topic_names.forecasts,
            deployment.settings.partitions,
            child_end,
        ),
    ).start()
    parent_end.recv()
    refit_process = (
        subprocess.Popen(_build_refit_command(options.seconds), env=deployment.build_environment())
        if name == "refit"
        else None
    )
    sent = publish_at_rate(
        deployment, generate_load(name, options.posts, feedback_share, viral_share), options.rate, options.seconds
    )
    deployment.wait_until_processed()
    time.sleep(1)
    parent_end.send(None)
    observations, delays = parent_end.recv(), []
    assert not (refit_process and refit_process.wait()), "a refit failed"
    for effort in sent.keys() - {"viral"}:
        counts, times = np.array(observations[effort]).T
        first_indices = np.searchsorted(np.maximum.accumulate(counts), np.arange(1, len(sent[effort]) + 1))
        delays.append(times[first_indices] - sent[effort])
    p50, p99, maximum = np.percentile(np.concatenate(delays), [50, 99, 100]) * 1000
    return {"p50_ms": round(p50), "p99_ms": round(p99), "max_ms": round(maximum)}


def _build_refit_command(seconds: float) -> list[str]:
    """Return a command that refits repeatedly for `seconds`, at the priority of the worker's own refits."""
    loop = f'while ((SECONDS < {seconds:.0f})); do "$0" refit --no-wait --json >/dev/null || exit 1; done'
    return ["nice", "-n", "19", "bash", "-c", loop, RIPPLECAST_EXECUTABLE]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=10_000, help="events a second")
    parser.add_argument("--posts", type=int, default=200, help="posts that gather feedback at once")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--json", action="store_true")
    options, result = parser.parse_args(), {}
    with run_broker() as broker, BenchmarkDeployment(*broker, refit_interval_s=0) as deployment:
        history = generate_messages(200_000, users=50_000)
        deployment.send_messages((stream, None, value) for stream, rows in history.items() for value in rows["value"])
        with deployment.run_worker() as worker:
            deployment.wait_until_processed()
            launch_efforts(deployment, {"viral": "b0"})
            time.sleep(deployment.settings.lateness_s + deployment.settings.idle_s + 5)
            before = get_cpu_time_s(worker)
            time.sleep(20)
            result["idle_cpu_share"] = round((get_cpu_time_s(worker) - before) / 20, 4)
            result["while_the_broker_warms_up"] = measure_latency(deployment, "warming", options, 1 / 3)
            result["a_third_of_each_stream"] = measure_latency(deployment, "mixed", options, 1 / 3)
            result["during_refits"] = measure_latency(deployment, "refit", options, 1 / 3)
            result["all_feedback"] = measure_latency(deployment, "feedback", options, 1)
            responses = (
                {"type": "feedback", "effort_id": "viral", "brand_id": "b0", "user_id": f"v{n}"} for n in range(10**6)
            )
            deployment.send_messages(
                ("feedback", None, msgspec.json.encode({**event, "ts": time.time()})) for event in responses
            )
            deployment.wait_until_processed()
            time.sleep(deployment.settings.lateness_s + 20)  # they came in one burst, and each is a new user to learn
            result["beside_a_post_with_a_million_responses"] = measure_latency(
                deployment, "beside", options, 1 / 3, viral_share=0.5
            )
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
