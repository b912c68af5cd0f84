"""The recent alerts."""

from itertools import islice

from ....core.ids import normalize_name
from ....state.storage.store import StoreReader
from ....state.tables.alerts import scan_alerts
from ...processing.queries import ShardReader, shard_query
from ...schema.forecasts import Forecast


def list_alerts(shard_reader: ShardReader, limit: int, brand_id: str | None = None) -> list[Forecast]:
    """Return the messages in which up to `limit` efforts, of `brand_id` if given, first broke out, newest first."""
    alerts = [alert for alerts in shard_reader.query_all_shards(list_shard_alerts, limit, brand_id) for alert in alerts]
    return [alert for _, alert in sorted(alerts, key=lambda entry: -entry[0])[:limit]]


@shard_query("feedback.alerts")
def list_shard_alerts(reader: StoreReader, limit: int, brand_id: str | None) -> list[tuple[int, Forecast]]:
    """Return this shard's part of `list_alerts`, each with its time in Unix milliseconds."""
    alerts = scan_alerts(reader, Forecast)
    if brand_id is not None:
        alerts = (entry for entry in alerts if entry[1].brand_id == normalize_name(brand_id))
    return list(islice(alerts, limit))


SHARD_QUERIES = (list_shard_alerts,)
