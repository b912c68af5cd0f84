"""Real worker processes on a real broker, with their own topics. The benchmarks use this harness too."""

import json
import subprocess
import sys
import urllib.error
import urllib.request
import uuid
from contextlib import ExitStack, closing, suppress

from kafka import KafkaAdminClient
from local_kafka import find_free_port

from ripplecast.core.errors import UnavailableError
from ripplecast.streams.client.remote_reader import RemoteShardReader
from ripplecast.streams.client.tailing import tail_topic
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.kafka.admin import open_cluster_admin, wait_until_processed
from ripplecast.streams.kafka.connection import create_client
from ripplecast.streams.kafka.producers import open_producer
from ripplecast.streams.kafka.topics import TopicNames, build_topic_specs
from support.commands import RIPPLECAST_EXECUTABLE, build_environment, run_cli, wait_until

TEST_DEFAULTS = {"session_timeout_s": 4, "refit_interval_s": 0, "shards": 2, "partitions": 3, "lateness_s": 0}
_STOP_TIMEOUT_S = 40
_HTTP_TIMEOUT_S = 10
_LOG_TAIL_LENGTH = 6000


class WorkerProcess:
    """A `ripplecast worker` process that keeps its port, state directory and log file across restarts."""

    def __init__(self, deployment, name):
        self.deployment = deployment
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.state_directory = deployment.directory / name
        self.process = None
        self._log_path = deployment.directory / f"{name}.log"

    def start(self, wait=True, **overrides):
        """Start the process with `overrides` on top of the deployment's and, if `wait`, block until it is ready."""
        overrides = {**self.deployment.overrides, "state": self.state_directory, "port": self.port, **overrides}
        with self._log_path.open("a") as log:
            command = [RIPPLECAST_EXECUTABLE, "worker"]
            self.process = subprocess.Popen(command, env=build_environment(**overrides), stderr=log)
        return self.wait_until_ready() if wait else self

    def wait_until_ready(self):
        """Block until `/readyz` returns 200, and fail if the process exits first."""

        def is_ready():
            assert self.process.poll() is None, self.read_log()
            return self.http_get("/readyz")[0] == 200

        wait_until(is_ready)
        return self

    def kill(self):
        """Send SIGKILL and wait for the process to exit."""
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Send SIGTERM and assert that the exit status is 0."""
        self.process.terminate()
        assert self.process.wait(_STOP_TIMEOUT_S) == 0, self.read_log()

    def http_get(self, path, **headers):
        """Return the status and the body of a GET request. The status is None if the connection fails."""
        request = urllib.request.Request(self.url + path, headers=headers)
        try:
            with urllib.request.urlopen(request, timeout=_HTTP_TIMEOUT_S) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return None, ""

    def read_log(self):
        """Return the standard error of all runs so far."""
        return self._log_path.read_text()

    def create_reader(self):
        """Return a shard reader that queries this worker over HTTP."""
        return RemoteShardReader(self.url, self.deployment.settings)

    def query_when_available(self, query):
        """Return `query(shard_reader)`, retrying while shards are recovering or being reassigned."""

        def try_query():
            with suppress(UnavailableError):
                return [query(self.create_reader())]  # in a list, so that a falsy result ends the wait

        return wait_until(try_query)[0]

    def run_command(self, *arguments, **options):
        """Run a CLI command whose `worker_url` is this worker's."""
        return self.deployment.run_command(*arguments, worker_url=self.url, **options)


class Deployment:
    """Topics under a unique prefix, and their workers. `overrides` are settings, applied on top of `defaults`."""

    def __init__(self, broker_address, directory, *, defaults=TEST_DEFAULTS, **overrides):
        self.directory = directory
        self.workers = []
        self.overrides = {**defaults, "broker": broker_address, "prefix": f"{uuid.uuid4().hex[:8]}-", **overrides}
        self._exit_stack = ExitStack()

    def __enter__(self):
        self.cluster = self._exit_stack.enter_context(open_cluster_admin(self.settings))
        self.admin = self._exit_stack.enter_context(closing(create_client(KafkaAdminClient, self.settings)))
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            if worker.process:
                worker.kill()
                print(worker.read_log()[-_LOG_TAIL_LENGTH:], file=sys.stderr)
        self._exit_stack.close()

    @property
    def settings(self):
        """The settings that the current `overrides` give."""
        return create_settings(**self.overrides)

    @property
    def topic_names(self):
        """The prefixed names of the topics and consumer groups."""
        return TopicNames(self.settings)

    def add_worker(self):
        """Return a new worker, not started yet, whose state directory is `worker-<index>`."""
        self.workers.append(WorkerProcess(self, f"worker-{len(self.workers)}"))
        return self.workers[-1]

    def run_command(self, *arguments, **options):
        """Run a CLI command with this deployment's settings."""
        return run_cli(*arguments, **{**self.overrides, **options})

    def create_topics(self):
        """Create the topics that do not exist yet."""
        self.cluster.create_missing_topics(build_topic_specs(self.settings), None)

    def send_events(self, events):
        """Produce `events`, which are pairs of a stream and a dict or bytes, without keys."""
        input_topics = self.topic_names.inputs
        with open_producer(self.settings) as producer:
            for stream, event in events:
                producer.send(input_topics[stream], json.dumps(event).encode() if isinstance(event, dict) else event)

    def wait_until_processed(self):
        """Block until the workers have committed every input message and journal block."""
        wait_until_processed(self.cluster, self.topic_names)

    def read_messages(self, topic_attribute):
        """Return the decoded messages of the topic that `topic_attribute` of `TopicNames` names."""
        messages = tail_topic(getattr(self.topic_names, topic_attribute), self.settings, from_start=True, to_end=True)
        return [json.loads(message) for message in messages]
