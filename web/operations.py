"""A worker's operational routes: liveness and readiness probes, Prometheus metrics, and shard queries."""

from collections.abc import Callable
from http import HTTPStatus

import prometheus_client
from aiohttp import web
from aiohttp.typedefs import Handler

from ..streams.worker import metrics
from ..streams.worker.worker import Worker
from .admission import RequestPool

_MAX_BODY_BYTES = 64 * 2**20  # a shard query may carry millions of ids


def build_operation_routes(worker: Worker) -> list[web.RouteDef]:
    """Return the routes that `worker` serves to schedulers, to Prometheus and to other workers."""

    metrics.READY.set_function(lambda: not worker.get_readiness_problems())
    # Separate pools, because two workers whose threads all waited for each other would deadlock.
    local_pool = RequestPool("shard queries", thread_count=2, max_request_count=128, max_body_bytes=_MAX_BODY_BYTES)
    remote_pool = RequestPool("shard queries", thread_count=32, max_request_count=32, max_body_bytes=_MAX_BODY_BYTES)

    async def handle_shard_query(request: web.Request) -> web.Response:
        shard_index, query_name = int(request.match_info["shard"]), request.match_info["query"]
        forwarded = "forwarded" in request.query
        pool = local_pool if forwarded or worker.shard_reader.owns_shard(shard_index, query_name) else remote_pool
        with pool.admit_request(request):
            arguments = await pool.read_body(request)
            result = await pool.run_in_thread(
                worker.shard_reader.query_serialized, shard_index, query_name, arguments, forwarded=forwarded
            )
        return web.Response(body=result, content_type="application/msgpack")

    return [
        web.get("/healthz", _create_probe_handler(worker.get_liveness_problems)),
        web.get("/readyz", _create_probe_handler(worker.get_readiness_problems)),
        web.get("/metrics", _serve_metrics),
        web.post(r"/shards/{shard:\d\d?\d?\d?}/{query}", handle_shard_query),
    ]


def _create_probe_handler(get_problems: Callable[[], list[str]]) -> Handler:
    async def handle_probe(_: web.Request) -> web.Response:
        problems = get_problems()
        status = HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK
        return web.json_response({"ok": not problems, "problems": problems}, status=status)

    return handle_probe


async def _serve_metrics(_: web.Request) -> web.Response:
    headers = {"Content-Type": prometheus_client.CONTENT_TYPE_LATEST}
    return web.Response(body=prometheus_client.generate_latest(), headers=headers)
