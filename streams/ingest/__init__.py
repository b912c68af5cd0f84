"""Conversion of log files and Kafka messages to validated rows."""
