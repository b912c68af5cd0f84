"""Stream processing: from events to state stores to query results, for files and Kafka alike."""
