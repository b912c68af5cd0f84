"""`report.html`: the dashboard page with its query results embedded, so that it needs no server."""

from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
from xxhash import xxh3_64_hexdigest

from ..core.json_encoding import encode_json
from ..state.storage.directory import TEMPORARY_SUFFIX
from ..streams.config.settings import Settings
from ..streams.feedback.queries.history import load_history
from ..streams.processing.queries import ShardReader
from ..streams.service.query_service import QueryService
from ..streams.service.timelines import build_timelines
from .page import encode_document, render_report_page
from .report_reuse import ReportRevision, ReusedParts, find_reusable_parts

MAX_REPORT_EFFORTS = 50_000
_MAX_LIVE_EFFORTS = 2000
_MAX_DRAFT_BRANDS = 20
_MAX_ALERTS = 500
_MAX_SCOPES_BY_FIELD = {"brand_id": 20, "category": 8}  # each costs about as much as `advise`
_MAX_ACTIVITY_SCOPES_BY_FIELD = {"brand_id": 5, "category": 3}  # each scans all efforts
_TIMELINES_PER_BLOCK = 250  # the page decompresses only the block that holds the selected effort


type _Documents = dict[str, dict[str, object]]


def write_report(
    shards: ShardReader, settings: Settings, path: Path, health: dict[str, Any], *, reuse: bool = False
) -> list[str]:
    """Write the report on `shards` to `path`, and return notes about it. `health` is the data of the Health view.

    With `reuse`, parts of the report that is at `path` may be kept. Each embedded document holds a route's one
    `result`, its `results` by parameters, or `rows` that the page filters.
    """
    service = QueryService(shards, settings)
    overview, efforts = service.get_overview(), service.list_efforts(top=MAX_REPORT_EFFORTS)
    key = xxh3_64_hexdigest(encode_json([version("ripplecast"), settings.get_model_settings()]))
    effort_rows, draft_brands = efforts.write_json().encode(), overview.brands[:_MAX_DRAFT_BRANDS]
    reused = find_reusable_parts(path, key, effort_rows) if reuse else None
    scopes = _limit_scopes(overview.scopes, _MAX_SCOPES_BY_FIELD)
    documents = {} if reused else _build_analyses(service, scopes)
    reused = reused or ReusedParts(ReportRevision(key, scopes))
    notes = []
    if count := reused.revision.unanalysed_count:
        notes.append(
            f"The report's advice, accuracy and activity predate {count:,} newly finished or changed efforts."
            " --full-report computes them again."
        )
    # A report is passed on, and dead letters may name users.
    health = health | {"dead_letters": [], "notes": [*health.get("notes", []), *notes]}
    overview_fields = {"draft_brands": draft_brands, "scopes": reused.revision.scopes}
    documents |= {
        "health": {"result": health},
        "overview": {"result": msgspec.structs.asdict(overview) | overview_fields},
        "utility": {"result": service.get_utility()},
        "efforts": {"rows": msgspec.Raw(effort_rows)},
        "live": {"rows": [report.forecast for report in service.list_live_efforts(_MAX_LIVE_EFFORTS)]},
        "draft": {"results": [({"brand_id": brand}, service.forecast_draft(brand)) for brand in draft_brands]},
        "kinds": {"result": (kinds := service.list_kinds())},
        "alerts": {"rows": service.list_alerts(_MAX_ALERTS)},
        "totals": {"rows": service.get_totals()},
        **{f"totals-{index}": {"rows": service.get_totals(feedback_kind=kind)} for index, kind in enumerate(kinds)},
        "revision": msgspec.structs.asdict(reused.revision),
        **_build_timelines(shards, efforts["effort_id"], reused.blocks_by_effort),
    }
    encoded = {name: encode_document(encode_json(value)) for name, value in documents.items()}
    temporary_path = path.with_suffix(TEMPORARY_SUFFIX)  # the next report must never read a partial one
    temporary_path.write_text(render_report_page(dict(sorted((reused.documents | encoded).items()))), "utf-8")
    temporary_path.replace(path)
    return notes


def _build_analyses(service: QueryService, scopes: list[dict[str, str]]) -> _Documents:
    """Return the documents of `ANALYSIS_NAMES`."""
    scores = [service.get_score(), *service.list_last_horizon_scores(scopes[1:])]
    activity_scopes = _limit_scopes(scopes, _MAX_ACTIVITY_SCOPES_BY_FIELD)
    return {
        "advice": {"results": [(scope, service.get_advice(*_get_filters(scope))) for scope in scopes]},
        "score": {"results": list(zip(scopes, scores, strict=True))},
        "activity": {"results": [(scope, service.get_activity(*_get_filters(scope))) for scope in activity_scopes]},
    }


def _build_timelines(shards: ShardReader, effort_ids: pl.Series, reused_blocks: dict[str, int]) -> _Documents:
    """Return new blocks for the `effort_ids` that `reused_blocks` lacks, and the number of every effort's block."""
    missing_ids = effort_ids.filter(~effort_ids.is_in(list(reused_blocks)))
    timelines = build_timelines(load_history(shards, effort_ids=missing_ids))
    documents: _Documents = {}
    blocks_by_effort = dict(reused_blocks)
    for number, block in enumerate(
        timelines.iter_slices(_TIMELINES_PER_BLOCK), max(reused_blocks.values(), default=-1) + 1
    ):
        documents[f"timelines-{number}"] = {"rows": msgspec.Raw(block.write_json())}
        blocks_by_effort |= dict.fromkeys(block["effort_id"], number)
    return documents | {"timeline-blocks": {"result": [blocks_by_effort[effort_id] for effort_id in effort_ids]}}


def _limit_scopes(scopes: list[dict[str, str]], limits: dict[str, int]) -> list[dict[str, str]]:
    """Return the scope of all efforts, and for each field in `limits` that many of the first `scopes` that have it."""
    groups = ([scope for scope in scopes if field in scope][:limit] for field, limit in limits.items())
    return [{}, *chain.from_iterable(groups)]


def _get_filters(scope: dict[str, str]) -> tuple[str | None, str | None]:
    return scope.get("brand_id"), scope.get("category")
