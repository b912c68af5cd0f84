"""A long run of random faults against several workers and their broker, then a comparison with the oracles.

The workers have the default settings. After each fault, the run also checks that data loss was reported if and only if
input was lost. It shares the chaos tests' synthetic traffic and checks, so it needs the dev dependencies.
"""

import argparse
import json
import logging
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

sys.path += [str(Path(__file__).parents[1] / directory) for directory in ("tests", "scripts")]
from local_kafka import LocalKafka

from support.commands import wait_until
from support.deployment import Deployment, WorkerProcess
from support.faults import (
    delete_topics,
    expire_group_offsets,
    expire_input,
    lose_broker_writes,
    send_in_background,
    wait_until_groups_are_empty,
)
from support.traffic import TrafficGenerator, assert_exactly_once

_LOST_CLICKS = [("clicks", {"user_id": "lost", "category": "c0", "ts": 1_704_067_200})] * 100
_READY_TIMEOUT_S = 30
_EXIT_TIMEOUT_S = 120


class ArchivingDeployment(Deployment):
    """A deployment that keeps the messages of its deleted forecasts topics, as their consumers would have."""

    archived_forecasts: list[dict[str, Any]]

    def read_messages(self, topic_attribute: str) -> list[dict[str, Any]]:
        archived = self.archived_forecasts if topic_attribute == "forecasts" else []
        return archived + super().read_messages(topic_attribute)


class FaultInjector:
    """Applies faults to `deployment`, whose broker is `kafka`, and does what an operator would have to."""

    def __init__(self, deployment: ArchivingDeployment, kafka: LocalKafka, rng: random.Random) -> None:
        self.deployment, self.kafka, self.rng = deployment, kafka, rng
        self.unprompted_exits: list[str] = []

    def restart_exited_workers(self) -> None:
        """Restart the workers that have exited unprompted, and keep the last log line of each."""
        for worker in self.deployment.workers:
            if worker.process.poll() is not None:
                self.unprompted_exits.append(worker.read_log().splitlines()[-1])
                worker.start(wait=False)

    def wait_until_idle(self) -> None:
        """Block until every worker is ready and all input is processed."""
        wait_until(
            lambda: (
                self.restart_exited_workers()
                or all(worker.http_get("/readyz")[0] == 200 for worker in self.deployment.workers)
            ),
            timeout_s=_EXIT_TIMEOUT_S,
        )
        self.deployment.wait_until_processed()

    def kill_worker(self) -> None:
        self._restart_worker(signal.SIGKILL)

    def kill_worker_and_wipe_disk(self) -> None:
        self._restart_worker(signal.SIGKILL, wipe=True)

    def stop_worker(self) -> None:
        self._restart_worker(signal.SIGTERM)

    def suspend_worker(self) -> None:
        process = self._choose_worker().process
        process.send_signal(signal.SIGSTOP)
        time.sleep(self.rng.uniform(1, 2 * self.deployment.settings.session_timeout_s))
        process.send_signal(signal.SIGCONT)

    def restart_broker(self) -> None:
        self.kafka.stop()
        self.kafka.start()

    def delete_journal(self) -> None:
        wait_until(lambda: all(worker.http_get("/readyz")[0] == 200 for worker in self.deployment.workers))
        delete_topics(self.deployment, [self.rng.choice(list(self.deployment.topic_names.journals.values()))])
        self._recover_deployment()

    def share_intake_group(self) -> None:
        names = ("visits_journal", "clicks_journal", "feedback_journal", "control_topic", "group")
        options = {name: f"other-{name}" for name in names} | {"state": self.deployment.directory / "other", "port": 0}
        assert "its own intake_group" in self.deployment.run_command("worker", expected_status=1, **options).stderr

    def lose_log_tail(self) -> None:
        with lose_broker_writes(self.kafka):
            self.deployment.send_events(_LOST_CLICKS)
            self.deployment.wait_until_processed()
        self._recover_deployment()

    def delete_forecasts_topic(self) -> None:
        self._signal_workers(signal.SIGSTOP)
        self.deployment.archived_forecasts = self.deployment.read_messages("forecasts")
        delete_topics(self.deployment, [self.deployment.topic_names.forecasts])
        self._signal_workers(signal.SIGCONT)

    def expire_offsets_and_wipe_disks(self) -> None:
        self._stop_workers()
        expire_input(self.deployment)
        expire_group_offsets(self.deployment)
        for worker in self.deployment.workers:
            shutil.rmtree(worker.state_directory)
            worker.start(wait=False)

    def expire_unread_input(self) -> None:
        self._stop_workers()
        self.deployment.send_events(_LOST_CLICKS)
        expire_input(self.deployment)
        for worker in self.deployment.workers:
            worker.start(wait=False)

    def _choose_worker(self) -> WorkerProcess:
        """Half of the faults wait for a ready worker; the others also hit start-up and recovery."""
        worker = self.rng.choice(self.deployment.workers)
        deadline = time.monotonic() + self.rng.choice([0, _READY_TIMEOUT_S])
        while worker.http_get("/readyz")[0] != 200 and time.monotonic() < deadline:
            self.restart_exited_workers()
            time.sleep(0.2)
        return worker

    def _restart_worker(self, signal_number: int, *, wipe: bool = False) -> None:
        worker = self._choose_worker()
        worker.process.send_signal(signal_number)
        worker.process.wait()
        if wipe:
            shutil.rmtree(worker.state_directory, ignore_errors=True)
        worker.start(wait=False)

    def _signal_workers(self, signal_number: int) -> None:
        for worker in self.deployment.workers:
            worker.process.send_signal(signal_number)

    def _stop_workers(self) -> None:
        self._signal_workers(signal.SIGTERM)
        for worker in self.deployment.workers:
            worker.process.wait()

    def _recover_deployment(self) -> None:
        workers = self.deployment.workers
        for worker in workers:
            assert worker.process.wait(_EXIT_TIMEOUT_S) == 1
        wait_until_groups_are_empty(self.deployment)
        self.deployment.run_command("recover", *(worker.state_directory for worker in workers))
        for worker in workers:
            worker.start(wait=False)


class Fault(NamedTuple):
    """`weight` is the relative frequency. A fault that `pauses_traffic` could otherwise destroy the oracles' events."""

    inject: Callable[[FaultInjector], None]
    weight: int = 1
    pauses_traffic: bool = False
    loses_input: bool = False


_FAULTS = [
    Fault(FaultInjector.kill_worker, 8),
    Fault(FaultInjector.kill_worker_and_wipe_disk, 4),
    Fault(FaultInjector.stop_worker, 3),
    Fault(FaultInjector.suspend_worker, 4),
    Fault(FaultInjector.restart_broker),
    Fault(FaultInjector.delete_journal),
    Fault(FaultInjector.share_intake_group),
    Fault(FaultInjector.delete_forecasts_topic, pauses_traffic=True),
    Fault(FaultInjector.expire_offsets_and_wipe_disks, pauses_traffic=True),
    Fault(FaultInjector.lose_log_tail, pauses_traffic=True, loses_input=True),
    Fault(FaultInjector.expire_unread_input, pauses_traffic=True, loses_input=True),
]


def run_faults(injector: FaultInjector, traffic: TrafficGenerator, faults: list[Fault]) -> int:
    """Inject `faults` in order, and return the number of data loss reports."""
    deployment, report_count = injector.deployment, 0
    for fault in faults:
        print(time.strftime("%X"), fault.inject.__name__, file=sys.stderr)
        with send_in_background(deployment, traffic, batch_size=40, interval_s=0.25):
            time.sleep(injector.rng.uniform(0.5, 2))
            injector.restart_exited_workers()
            if not fault.pauses_traffic:
                fault.inject(injector)
        if fault.pauses_traffic:
            injector.wait_until_idle()
            assert len(deployment.read_messages("dead_letters")) == report_count, "a loss was reported falsely"
            fault.inject(injector)
        if fault.loses_input:
            injector.wait_until_idle()
            previous_count, report_count = report_count, len(deployment.read_messages("dead_letters"))
            assert report_count > previous_count, "lost input was not reported"
    return report_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200, help="how many; the first are one of each kind")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="SETTING=VALUE", help="override a default")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    rng, traffic, start_time = random.Random(options.seed), TrafficGenerator(options.seed), time.monotonic()
    random_faults = rng.choices(_FAULTS, [fault.weight for fault in _FAULTS], k=options.faults)
    faults = (rng.sample(_FAULTS, len(_FAULTS)) + random_faults)[: options.faults]
    overrides = dict(item.split("=", 1) for item in options.set)
    with (
        tempfile.TemporaryDirectory() as name,
        LocalKafka(Path(name, "kafka")) as kafka,
        ArchivingDeployment(kafka.address, Path(name), defaults={}, **overrides) as deployment,
    ):
        deployment.archived_forecasts, injector = [], FaultInjector(deployment, kafka, rng)
        for _ in range(options.workers):
            deployment.add_worker().start(wait=False)
        injector.wait_until_idle()
        report_count = run_faults(injector, traffic, faults)
        injector.wait_until_idle()
        redelivered_count = assert_exactly_once(deployment.workers[0], traffic)
        assert len(deployment.read_messages("dead_letters")) == report_count, "a loss was reported falsely"
    result = {
        "exact": True,  # or assert_exactly_once has raised
        "faults": Counter(fault.inject.__name__ for fault in faults),
        "events": sum(map(len, traffic.unique_events.values())),
        "checkpoints": len(traffic.compute_checkpoint_counts()),
        "forecasts_repeated": redelivered_count,
        "data_loss_reports": report_count,
        "unprompted_exits": injector.unprompted_exits,
        "minutes": round((time.monotonic() - start_time) / 60),
    }
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
