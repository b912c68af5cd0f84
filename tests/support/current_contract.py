"""The external contract of the installed code, in the sections that tests/compatibility records for each release."""

import re
from unittest.mock import create_autospec

import msgspec

from ripplecast.api.feedback import FeedbackModel, as_frame
from ripplecast.api.networks import NetworkModel
from ripplecast.cli.main import ripplecast as root_command
from ripplecast.state.storage.manifest import ReplayManifest
from ripplecast.state.structures import runs
from ripplecast.state.tables import clicks, efforts, feedback, forecaster, orphans, shard, ties, visits
from ripplecast.streams.analysis.advice import Advice
from ripplecast.streams.analysis.score import Score
from ripplecast.streams.client.publishing import PublishSummary
from ripplecast.streams.config.settings import Settings, create_settings
from ripplecast.streams.feedback.queries.brands import BrandReport
from ripplecast.streams.feedback.queries.efforts import EffortReport
from ripplecast.streams.feedback.queries.forecasts import Answer
from ripplecast.streams.kafka.control_records import InputStartOffsets
from ripplecast.streams.kafka.topics import build_permissions, build_topic_specs
from ripplecast.streams.networks.queries import Edge, Neighbours
from ripplecast.streams.processing.queries import ShardReader
from ripplecast.streams.replay.outputs import ReplaySummary
from ripplecast.streams.schema.dead_letters import DeadLetter
from ripplecast.streams.schema.forecasts import Forecast
from ripplecast.streams.schema.journal import JournalBlock
from ripplecast.streams.schema.json_schemas import SCHEMA_TYPES, build_json_schema
from ripplecast.streams.schema.rows import ROW_SCHEMAS
from ripplecast.streams.schema.utility import CategoryFit, FittedNetworkModel, Utility
from ripplecast.streams.service.overview import Overview
from ripplecast.streams.service.registry import QUERIES_BY_NAME
from ripplecast.streams.service.users import User
from ripplecast.streams.worker import metrics
from ripplecast.streams.worker.worker import Worker
from ripplecast.web.operations import build_operation_routes
from ripplecast.web.routes import API_ROUTES, build_routes
from support import contract

STORED_STRUCTS = {
    "<table>/runs": runs._Run,
    "clicks/model": FittedNetworkModel,
    "clicks/utility": Utility,
    "control/start": InputStartOffsets,
    "effort/card": efforts.EffortMetadata,
    "feedback/head": feedback.FeedbackShardState,
    "forecaster/correction": forecaster.StoredCorrectionModel,
    "forecaster/course": forecaster.TrainingState,
    "forecaster/pooled": forecaster.PooledModel,
    "forecaster/sums": forecaster.StoredTrainingStatistics,
    "journal": JournalBlock,
    "orphan/part": orphans.OrphanGroup,
    "orphan/wait": orphans._OrphanHeader,
    "replay.json": ReplayManifest,
    "shard/record": shard.ShardRecord,
}
PUBLISHED_STRUCTS = {
    "advice": Advice,
    "brand": BrandReport,
    "dead-letter": DeadLetter,
    "draft": Answer,
    "edge": Edge,
    "effort": EffortReport,
    "forecast": Forecast,
    "neighbours": Neighbours,
    "overview": Overview,
    "publish": PublishSummary,
    "score": Score,
    "summary.json": ReplaySummary,
    "user": User,
    "utility": CategoryFit,
}


def _describe_structs(types_by_name):
    for name, struct_type in types_by_name.items():
        yield from contract.describe_type(name, struct_type)


def _describe_http():
    routes = build_routes(create_autospec(ShardReader), create_settings(), dict)
    for route in [*routes, *build_operation_routes(create_autospec(Worker))]:
        yield f"{route.method} {re.sub(r'{.*?}', '{}', route.path)}"
    for name, api_route in API_ROUTES.items():
        yield from contract.describe_route_parameters(f"/api/{name}", api_route.parameters)


def _describe_rpc():
    for name, query in QUERIES_BY_NAME.items():
        yield from contract.describe_rpc(name, query.handler)


def _describe_dtypes():
    for name, dtype in feedback.STORED_DTYPES.items():
        yield contract.describe_raw_dtype(name, dtype)
    for module in (clicks, ties, visits):
        for table in vars(module).values():
            if isinstance(table, runs.RunTable):
                yield f"{table._prefix.decode()}: {table.dtype.descr}"  # each run stores its field names
    for stream, schema in ROW_SCHEMAS.items():
        yield from (f"journal rows of {stream}: {name} {dtype}" for name, dtype in schema.items())


def _describe_topics():
    for topic in build_topic_specs(create_settings()):
        yield from contract.describe_json(f"topic {topic.name}", msgspec.to_builtins(topic))
    for permission in build_permissions(create_settings()):
        path = f"permission {permission.resource} {permission.name}"
        # A worker runs without DELETE, which `test_security` verifies, so the released permissions still suffice.
        permission.operations = [operation for operation in permission.operations if operation != "DELETE"]
        yield from contract.describe_json(path, msgspec.to_builtins(permission))


def _describe_json_schemas():
    for name in SCHEMA_TYPES:
        yield from contract.describe_json(name, build_json_schema(name))


def _describe_python_api():
    yield from contract.describe_class(FeedbackModel)
    yield from contract.describe_class(NetworkModel)
    yield from contract.describe_callable("ripplecast.api.feedback.as_frame", as_frame)


SECTIONS = {
    "commands": lambda: contract.describe_command("ripplecast", root_command),
    "dtypes": _describe_dtypes,
    "http": _describe_http,
    "json_schemas": _describe_json_schemas,
    "metrics": lambda: contract.describe_metrics(metrics),
    "published_structs": lambda: _describe_structs(PUBLISHED_STRUCTS),
    "python_api": _describe_python_api,
    "rpc": _describe_rpc,
    "settings": lambda: contract.describe_settings(Settings),
    "stored_structs": lambda: _describe_structs(STORED_STRUCTS),
    "topics": _describe_topics,
}
"""For each golden file, the function that yields its lines."""
