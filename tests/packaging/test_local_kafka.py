import os
from concurrent.futures import ThreadPoolExecutor

import local_kafka


def test_concurrent_brokers_share_one_download(tmp_path, monkeypatch):
    maven, calls = tmp_path / "mvn", tmp_path / "calls"
    maven.write_text(f"#!/bin/sh\necho called >> '{calls}'\nsleep 0.3\nmkdir jars\ntouch jars/kafka.jar\n")
    maven.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(local_kafka, "_CACHE_DIRECTORY", tmp_path / "cache")
    with ThreadPoolExecutor(3) as pool:
        directories = list(pool.map(lambda _: local_kafka.fetch_jars(), range(3)))
    assert all((directory / "kafka.jar").exists() for directory in directories)
    assert calls.read_text().split() == ["called"]
