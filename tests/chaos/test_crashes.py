import random
import shutil
import subprocess
import time

import pytest

from support.commands import wait_until
from support.faults import send_in_background
from support.traffic import TrafficGenerator, assert_exactly_once

pytestmark = [pytest.mark.kafka, pytest.mark.chaos]


def test_sigkill_at_random_times_loses_and_duplicates_nothing(deployment):
    traffic, rng = TrafficGenerator(1), random.Random(1)
    worker = deployment.add_worker().start()
    with send_in_background(deployment, traffic):
        for _ in range(3):
            time.sleep(rng.uniform(0.5, 2))
            worker.kill()
            worker.start()
    assert_exactly_once(worker, traffic)


def test_deleted_state_is_rebuilt_from_the_journal_without_republishing(deployment):
    traffic, worker = TrafficGenerator(2), deployment.add_worker().start()
    deployment.send_events(traffic.generate_events(4000))
    deployment.wait_until_processed()
    worker.stop()
    shutil.rmtree(worker.state_directory)
    deployment.send_events(traffic.generate_events())
    assert assert_exactly_once(worker.start(), traffic) == 0


def test_deleted_state_is_restored_from_a_snapshot_when_the_journal_is_trimmed(deployment, tmp_path):
    deployment.overrides |= {"snapshot_dir": tmp_path.joinpath("snapshots").as_posix(), "snapshot_interval_s": 0.5}
    traffic, worker = TrafficGenerator(3), deployment.add_worker().start()
    journals = deployment.cluster.list_partitions(deployment.topic_names.journals.values())
    with send_in_background(deployment, traffic):
        wait_until(lambda: all(deployment.cluster.get_start_offsets(journals).values()))
        worker.kill()
    shutil.rmtree(worker.state_directory)

    worker.start(wait=False, snapshot_dir=tmp_path / "empty-snapshots")
    assert worker.process.wait(60) == 1
    assert "the journal is trimmed" in worker.read_log()

    assert_exactly_once(worker.start(), traffic)
    assert "restored" in worker.read_log()


def test_full_disk_stops_the_worker_without_data_loss(deployment):
    traffic, worker = TrafficGenerator(4), deployment.add_worker()
    worker.state_directory.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=512m", "tmpfs", worker.state_directory]).returncode:
        pytest.skip("the test needs permission to mount a tmpfs")
    try:
        worker.start()
        deployment.send_events(traffic.generate_events())
        deployment.wait_until_processed()
        filler = worker.state_directory / "filler"
        subprocess.run(["dd", "if=/dev/zero", f"of={filler}", "bs=1M"], capture_output=True)
        with send_in_background(deployment, traffic):
            assert worker.process.wait(90) == 1
        assert "No space left on device" in worker.read_log()
        filler.unlink()
        assert_exactly_once(worker.start(), traffic)
    finally:
        worker.kill()
        subprocess.run(["umount", worker.state_directory], check=True)
