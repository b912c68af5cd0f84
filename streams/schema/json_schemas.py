"""JSON Schemas of the input events and output messages, generated from the types that define them."""

from typing import Any

import msgspec

from .audiences import AudienceMessage
from .dead_letters import DeadLetter
from .events import Alias, Click, Effort, Feedback, FeedbackCount, Tie, Visit
from .forecasts import Forecast
from .utility import CategoryFit

SCHEMA_TYPES = {
    "visit": Visit,
    "tie": Tie,
    "alias": Alias,
    "click": Click,
    "effort": Effort,
    "feedback": Feedback,
    "count": FeedbackCount,
    "forecast": Forecast,
    "utility": CategoryFit,
    "audience": AudienceMessage,
    "dead-letter": DeadLetter,
}


def build_json_schema(name: str) -> dict[str, Any]:
    """Return the JSON Schema of the type that `SCHEMA_TYPES` lists under `name`."""
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(SCHEMA_TYPES[name])}
    if SCHEMA_TYPES[name] is FeedbackCount:
        schema["anyOf"] = [{"required": ["count"]}, {"required": ["counts"]}]
    return schema
