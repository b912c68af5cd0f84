"""Kafka clients: connection options, topic definitions, administration, producers and the consumer."""
