"""Reads a deployment's journals as any consumer with access to them could."""

from collections import defaultdict
from compression import zstd

from ripplecast.streams.client.tailing import tail_topic
from ripplecast.streams.schema.journal import decode_block


def read_journal_records(deployment):
    """Return the value of every record that the journals retain."""
    topics = deployment.topic_names.journals.values()
    return [value for topic in topics for value in tail_topic(topic, deployment.settings, from_start=True, to_end=True)]


def is_text_in_journals(deployment, text):
    """Return whether any retained record holds `text`, once its rows and snapshot parts are decompressed."""
    decompressors = defaultdict(zstd.ZstdDecompressor)
    for record in read_journal_records(deployment):
        block, content = decode_block(record, "a journal"), record
        if block.rows is not None:
            content += repr(block.rows.rows()).encode()
        if (part := block.snapshot_part) and (not part.index or part.snapshot_id in decompressors):
            content += decompressors[part.snapshot_id].decompress(part.data)
        if text.encode() in content:
            return True
    return False
