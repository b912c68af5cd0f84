"""One shard: deduplication, erasure and the watermark, around the processor of its stream."""
