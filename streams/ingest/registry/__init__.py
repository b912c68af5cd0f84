"""Messages in the framing of Confluent's Schema Registry: Avro, Protobuf and JSON Schema."""
