"""The test suite's deployment harness, extended with a fast producer and process measurements."""

import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import psutil
from confluent_kafka import Producer

sys.path += [str(Path(__file__).parents[1] / name) for name in ("tests", "scripts")]
from local_kafka import LocalKafka

from support.commands import build_environment
from support.deployment import Deployment

_FLUSH_BATCH_SIZE = 100_000


class BenchmarkDeployment(Deployment):
    """A deployment with the product's default settings, in a new directory under `parent_directory`."""

    def __init__(self, broker_address: str, parent_directory: Path, **overrides: Any) -> None:
        directory = Path(tempfile.mkdtemp(dir=parent_directory))
        super().__init__(broker_address, directory, defaults={"log_level": "error"}, **overrides)
        self.producer = Producer({"bootstrap.servers": broker_address, "queue.buffering.max.messages": 0})

    def __enter__(self) -> Self:
        super().__enter__()
        self.create_topics()
        return self

    def build_environment(self) -> dict[str, str]:
        """Return the environment of a command that uses this deployment."""
        return build_environment(**self.overrides)

    def send_messages(self, messages: Iterable[tuple[str, str | None, bytes]]) -> None:
        """Produce `messages`, which are `(stream, key, value)`, and flush them."""
        input_topics = self.topic_names.inputs
        for count, (stream, key, value) in enumerate(messages, 1):
            self.producer.produce(input_topics[stream], value, key)
            if not count % _FLUSH_BATCH_SIZE:
                self.producer.flush()
        self.producer.flush()

    @contextmanager
    def run_process(self, command: Sequence[str]) -> Iterator[psutil.Process]:
        """Run `command` while the context is open. Its output goes to stderr, because stdout is for the result."""
        with subprocess.Popen(command, env=self.build_environment(), stdout=sys.stderr) as process:
            try:
                yield psutil.Process(process.pid)
            finally:
                process.kill()

    @contextmanager
    def run_worker(self) -> Iterator[psutil.Process]:
        """Run a worker while the context is open, entering once it is ready."""
        worker = self.add_worker().start()
        self.overrides["worker_url"] = worker.url
        try:
            yield psutil.Process(worker.process.pid)
        finally:
            worker.kill()


@contextmanager
def run_broker() -> Iterator[tuple[str, Path]]:
    """Run a broker, and yield its address and a temporary directory: the arguments of `BenchmarkDeployment`."""
    with tempfile.TemporaryDirectory() as directory, LocalKafka(Path(directory, "kafka")) as kafka:
        yield kafka.address, Path(directory)


def get_cpu_time_s(process: psutil.Process) -> float:
    """Return the CPU time of all threads of `process` and of its descendants, running or exited."""
    return sum(sum(member.cpu_times()[:4]) for member in (process, *process.children(recursive=True)))
