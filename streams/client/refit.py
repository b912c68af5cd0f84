"""The network fit of a running deployment. A worker runs this module as a child process, so it never blocks intake."""

import os
import sys

import msgspec

from ...core.errors import InvalidInputError, RipplecastError
from ...core.serialization import serialize
from ..config.settings import Settings
from ..kafka.admin import open_cluster_admin, wait_until_processed
from ..kafka.control_records import build_fit_error_key
from ..kafka.producers import open_producer
from ..kafka.topics import TopicNames
from ..networks.fit.job import fit_network_utility, load_latest_utility
from ..processing.queries import ShardReader
from ..schema.journal import encode_model_block
from ..schema.utility import Utility
from .audience_topic import publish_audiences
from .remote_reader import RemoteShardReader


def refit_and_publish(reader: ShardReader, settings: Settings, *, wait: bool = False) -> Utility | None:
    """Fit the networks from `reader`, and send the result to the utility topic and the clicks journal.

    With `wait`, first wait until the published events are processed. A repeated call is harmless: the topic is
    compacted, and the newest fit replaces the previous one. A category that it leaves out gets a tombstone.
    The control topic records whether the fit failed, and the topic of audiences, if there is one, gets the new ones.
    """
    names = TopicNames(settings)
    error_key = build_fit_error_key(names).encode()
    if wait:
        with open_cluster_admin(settings) as admin:
            wait_until_processed(admin, names)
    try:
        utility = fit_network_utility(reader, settings, categories_file=settings.categories_file)
    except InvalidInputError as error:
        with open_producer(settings) as producer:
            producer.send(names.control, msgspec.json.encode(str(error)), error_key, 0)
        raise
    if utility:
        previous = load_latest_utility(reader)
        messages = dict(utility.messages().iter_rows())
        # In this order, every key on the topic is in the stored fit even after a crash, so a later fit can delete it.
        with open_producer(settings) as producer:
            for fit in previous.categories if previous else []:
                if fit.category not in messages:
                    producer.send(names.utility, None, fit.category.encode())
            producer.flush()
            producer.send(names.journals["clicks"], encode_model_block(serialize(utility)), partition=0)
            producer.flush()
            for category, message in messages.items():
                producer.send(names.utility, message.encode(), category.encode())
            producer.send(names.control, b"null", error_key, 0)
        if names.audiences:
            publish_audiences(reader, settings, names.audiences, utility, previous)
    return utility


def main() -> None:
    """Run one fit at the lowest CPU priority, with the `Settings` read as JSON from standard input."""
    os.nice(19)
    settings = msgspec.json.decode(sys.stdin.buffer.read(), type=Settings)
    try:
        refit_and_publish(RemoteShardReader(settings.worker_url, settings), settings)
    except RipplecastError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
