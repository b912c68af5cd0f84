from urllib.parse import urlsplit

from local_kafka import find_free_port

from ripplecast.streams.worker.identity import WorkerIdentity, parse_worker_url, resolve_reachable_url

URL = "https://worker-1:6066/prefix"


def test_workers_with_same_url_have_distinct_client_ids():
    assert WorkerIdentity(URL).client_id != WorkerIdentity(URL).client_id


def test_url_is_parsed_with_or_without_worker_id():
    assert parse_worker_url(WorkerIdentity(URL).client_id) == parse_worker_url(f"ripplecast@{URL}") == URL


def test_worker_id_does_not_change_address_for_parser_that_keeps_it():
    assert urlsplit(WorkerIdentity(URL).client_id.removeprefix("ripplecast@"))[:4] == urlsplit(URL)[:4]


def test_wildcard_host_is_replaced_by_the_address_that_reaches_the_broker():
    broker = f"127.0.0.1:{find_free_port()}"
    assert resolve_reachable_url("http://0.0.0.0:6066", broker) == "http://127.0.0.1:6066"
    assert resolve_reachable_url(URL, broker) == URL
