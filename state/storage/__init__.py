"""RocksDB stores, state directories, snapshots and replay manifests."""
