#!/usr/bin/env python3
"""Runs one Apache Kafka node on loopback, without Docker, until Ctrl-C. Needs Java 25, and Maven."""

import argparse
import base64
import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

KAFKA_VERSION = "4.4.0"
_CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "ripplecast"
_POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>ripplecast</groupId><artifactId>local-kafka</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
  </dependencies>
</project>"""
_START_TIMEOUT_S = 90


def find_missing_tools() -> list[str]:
    """Return the required executables that are not on PATH. Maven is needed only until the jars are cached."""
    is_cached = (_CACHE_DIRECTORY / f"kafka-{KAFKA_VERSION}").exists()
    return [tool for tool in (["java"] if is_cached else ["java", "mvn"]) if not shutil.which(tool)]


def find_free_port() -> int:
    """Return a loopback TCP port that is unused at the time of the call."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class LocalKafka:
    """`properties` extend the broker's own, and `format_options` the command that formats its log directory."""

    def __init__(
        self,
        directory: Path,
        port: int | None = None,
        properties: Mapping[str, str] | None = None,
        format_options: Sequence[str] = (),
    ) -> None:
        self.directory, self.port = directory, port or find_free_port()
        self.address = f"127.0.0.1:{self.port}"
        self._format_options = format_options
        controller = f"127.0.0.1:{find_free_port()}"
        self.properties = {
            "process.roles": "broker,controller",
            "node.id": "1",
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "log.dirs": str(directory.resolve() / "data"),
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": "0",
            "group.min.session.timeout.ms": "1000",
            "offsets.topic.num.partitions": "1",
            "offsets.topic.replication.factor": "1",
            "transaction.state.log.num.partitions": "1",
            "transaction.state.log.replication.factor": "1",
            "transaction.state.log.min.isr": "1",
            **(properties or {}),
        }

    def start(self) -> None:
        """Format the log directory if it is new, start the broker, and block until it is serving."""
        self.directory.mkdir(parents=True, exist_ok=True)
        config, log_path = self.directory / "server.properties", self.directory / "kafka.log"
        config.write_text("".join(f"{key}={value}\n" for key, value in self.properties.items()))
        java = ["java", "-Xmx1g", "-XX:+UseSerialGC", "-cp", f"{fetch_jars()}/*"]
        with log_path.open("w") as log:
            if not (self.directory / "data" / "meta.properties").exists():
                cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).rstrip(b"=").decode()
                format_command = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}", "-c", str(config)]
                subprocess.run([*java, *format_command, *self._format_options], stdout=log, stderr=log, check=True)
            self.process = subprocess.Popen([*java, "kafka.Kafka", str(config)], stdout=log, stderr=log)
        deadline = time.monotonic() + _START_TIMEOUT_S
        while "Kafka Server started" not in log_path.read_text():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.process.kill()
                raise RuntimeError(f"Kafka did not start:\n{log_path.read_text()[-2000:]}")
            time.sleep(0.1)

    def stop(self) -> None:
        """Shut the broker down and wait for it to exit. Its data remains for the next `start`."""
        self.process.terminate()
        self.process.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def fetch_jars(name: str = "kafka", pom: str = _POM) -> Path:
    """Return the directory, cached as `name`, of the dependencies of `pom`. Concurrent callers run Maven only once."""
    jar_directory = _CACHE_DIRECTORY / f"{name}-{KAFKA_VERSION}"
    _CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with jar_directory.with_name("kafka.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not jar_directory.exists():
            with tempfile.TemporaryDirectory(dir=_CACHE_DIRECTORY) as build_directory:
                Path(build_directory, "pom.xml").write_text(pom)
                maven = ["mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
                subprocess.run(maven, cwd=build_directory, stdout=sys.stderr, check=True)
                Path(build_directory, "jars").rename(jar_directory)
    return jar_directory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=9092)
    parser.add_argument("--dir", type=Path, default=Path("out/kafka"), help="directory for its data and its log")
    arguments = parser.parse_args()
    if missing := find_missing_tools():
        sys.exit(f"install {' and '.join(missing)} first")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with LocalKafka(arguments.dir, arguments.port) as kafka, suppress(KeyboardInterrupt):
        print(f"Kafka {KAFKA_VERSION} is listening on {kafka.address}", flush=True)
        kafka.process.wait()


if __name__ == "__main__":
    main()
