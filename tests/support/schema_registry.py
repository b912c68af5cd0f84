"""A mock Schema Registry on loopback, and encoders of framed messages."""

import io
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import fastavro
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

_AVRO_TYPES = {str: "string", int: "long", float: "double", bool: "boolean"}
_PROTO_TYPES = {str: "string", int: "int64", float: "double", bool: "bool"}


class MockSchemaRegistry(ThreadingHTTPServer):
    """Serves registered schemas. Set `failure` to a status and a body, or `authorization` to the required header."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.responses, self.request_count, self.failure, self.authorization = {}, 0, None, None

    def register_schema(self, schema_type, text, subject=None, references=(), serialized=None):
        """Return the header of a frame with this schema. `references` are pairs of a name and a subject.

        `serialized` is the text to return for `format=serialized`.
        """
        schema_id = len(self.responses) + 1
        response = {
            "schema": text,
            "references": [{"name": name, "subject": of, "version": 1} for name, of in references],
        }
        response |= {} if schema_type == "AVRO" else {"schemaType": schema_type}
        response |= {"serialized": serialized} if serialized else {}
        self.responses[f"/subjects/{subject}/versions/1" if subject else f"/schemas/ids/{schema_id}"] = response
        return schema_id.to_bytes(5)

    def frame_events(self, schema_type, events):
        """Register a schema of optional fields that fits the flat `events`, and return them framed."""
        types = {name: type(value) for event in events for name, value in event.items()}
        if schema_type == "JSON":
            header = self.register_schema("JSON", '{"type": "object"}')
            return [header + json.dumps(event).encode() for event in events]
        if schema_type == "AVRO":
            fields = [{"name": name, "type": ["null", _AVRO_TYPES[kind]]} for name, kind in types.items()]
            schema = {"type": "record", "name": "Event", "fields": fields}
            header, parsed_schema = self.register_schema("AVRO", json.dumps(schema)), fastavro.parse_schema(schema)
            return [header + encode_avro(parsed_schema, event) for event in events]
        file = descriptor_pb2.FileDescriptorProto(name="event.proto", syntax="proto3")
        definition, lines = file.message_type.add(name="Event"), []
        for number, (name, kind) in enumerate(types.items(), 1):
            definition.field.add(name=name, number=number, type=f"TYPE_{_PROTO_TYPES[kind].upper()}")
            lines.append(f"{_PROTO_TYPES[kind]} {name} = {number};")
        header = self.register_schema("PROTOBUF", f'syntax = "proto3"; message Event {{ {" ".join(lines)} }}')
        pool = descriptor_pool.DescriptorPool()
        pool.Add(file)
        event_class = message_factory.GetMessageClass(pool.FindMessageTypeByName("Event"))
        return [header + b"\0" + json_format.ParseDict(event, event_class()).SerializeToString() for event in events]


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry = self.server
        registry.request_count += 1
        response = registry.responses.get(urlsplit(self.path).path)
        if response and "format=serialized" in self.path:
            response = response | {"schema": response["serialized"]}
        status, body = (200, response) if response else (404, {"error_code": 40403, "message": "Schema not found"})
        if self.headers["Authorization"] != registry.authorization:
            status, body = 401, {"error_code": 401}
        status, body = registry.failure or (status, body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def run_schema_registry():
    """Yield a running `MockSchemaRegistry`."""
    with MockSchemaRegistry() as registry:
        threading.Thread(target=registry.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield registry
        finally:
            registry.shutdown()


def encode_avro(schema, record):
    """Return `record` in Avro's binary encoding."""
    buffer = io.BytesIO()
    fastavro.schemaless_writer(buffer, schema, record)
    return buffer.getvalue()
