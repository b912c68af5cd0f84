"""State stores: RocksDB, the structures built on it, and every stored format."""
