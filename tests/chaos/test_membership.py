import signal
import time

import pytest

from support.commands import wait_until
from support.faults import get_shard_owners, send_in_background
from support.traffic import TrafficGenerator, assert_exactly_once, assert_tables_match_oracle

pytestmark = [pytest.mark.kafka, pytest.mark.chaos]


@pytest.fixture
def worker_pair(deployment):
    deployment.overrides |= {"feedback_shards": 3, "pool_interval_s": 1}
    return deployment.add_worker(), deployment.add_worker()


def wait_for_owners(*workers):
    wait_until(lambda: get_shard_owners(workers[0].deployment) == {worker.url for worker in workers})


def test_worker_joins_leaves_and_rejoins_with_stale_state(deployment, worker_pair):
    traffic, (first, second) = TrafficGenerator(5), worker_pair
    first.start()
    with send_in_background(deployment, traffic):
        second.start()
        wait_for_owners(first, second)
        second.stop()
        wait_for_owners(first)
        time.sleep(2)
        second.start()
        wait_for_owners(first, second)
    assert_exactly_once(second, traffic)
    first.query_when_available(lambda reader: assert_tables_match_oracle(reader, traffic))


def test_suspended_worker_is_evicted_and_corrupts_nothing_when_resumed(deployment, worker_pair):
    traffic, (first, second) = TrafficGenerator(6), worker_pair
    first.start(wait=False)
    second.start()
    wait_for_owners(first, second)
    with send_in_background(deployment, traffic):
        time.sleep(1)
        first.process.send_signal(signal.SIGSTOP)
        wait_for_owners(second)
        second.wait_until_ready()
        time.sleep(2)
        first.process.send_signal(signal.SIGCONT)
        wait_for_owners(first, second)
    assert_exactly_once(first, traffic)


def test_query_fails_while_a_shard_has_no_live_owner(deployment, worker_pair):
    first, second = (worker.start(wait=False, session_timeout_s=30) for worker in worker_pair)
    wait_for_owners(first, second)
    deployment.send_events(TrafficGenerator(7).generate_events())
    deployment.wait_until_processed()
    first.wait_until_ready().run_command("query", "user", "u1")
    second.kill()
    assert "no worker" in first.run_command("query", "user", "u1", expected_status=1).stderr
