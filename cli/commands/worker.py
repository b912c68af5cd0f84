"""`ripplecast worker`."""

import click

from ...streams.config.feedback import FeedbackSettings
from ...streams.config.ingest import IngestSettings
from ...streams.config.kafka import KafkaSettings
from ...streams.config.networks import NetworkSettings
from ...streams.config.settings import Settings
from ..options import get_setting_names, pass_settings
from ..runtime import tune_worker_process

_SETTING_GROUPS = (KafkaSettings, IngestSettings, NetworkSettings, FeedbackSettings)


@click.command("worker")
@pass_settings(*(name for name in get_setting_names(*_SETTING_GROUPS) if name != "worker_url"), "dedupe_days")
def worker_command(settings: Settings) -> None:
    """Run the Faust agents and the periodic jobs against Kafka.

    The worker creates the topics that it needs, and serves the dashboard, probes and metrics over HTTP. Start more
    workers, each with its own state directory, to share the shards.

    \b
    Examples:
      ripplecast worker
      ripplecast worker --broker kafka-1:9092,kafka-2:9092 --state /var/lib/ripplecast --snapshot-dir /mnt/snapshots
    """
    tune_worker_process()
    from ..worker_process import run_worker

    run_worker(settings)
