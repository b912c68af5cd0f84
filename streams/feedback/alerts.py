"""Alerts: the first message of an effort that has `breakout`."""

import numpy as np
import polars as pl

from ...core.ids import hash_names
from ...core.time import parse_timestamp_argument
from ...state.storage.store import StateStore
from ...state.tables.alerts import mask_alerted_efforts, save_alert
from ..processing.processor import ALERT_SCHEMA
from ..schema.forecasts import Forecast
from .messages import encode_messages

_NO_ALERTS = ALERT_SCHEMA.to_frame()


class AlertCollector:
    """Finds and stores the alerts among the messages of one batch."""

    def __init__(self, store: StateStore) -> None:
        self._store = store
        self._alerts: list[tuple[int, Forecast]] = []

    def add_messages(self, forecasts: list[Forecast]) -> None:
        """Examine `forecasts`, in which each effort's messages are in sequence."""
        first_breakouts = {forecast.effort_id: forecast for forecast in reversed(forecasts) if forecast.breakout}
        if not first_breakouts:
            return
        ids, breakouts = hash_names(pl.Series(list(first_breakouts))), list(first_breakouts.values())
        for index in np.flatnonzero(~mask_alerted_efforts(self._store, ids)).tolist():
            alert, time_ms = breakouts[index], parse_timestamp_argument(breakouts[index].as_of)
            save_alert(self._store, int(ids[index]), time_ms, alert)
            self._alerts.append((time_ms, alert))

    def encode_alerts(self) -> pl.DataFrame:
        """Return the alerts as a frame of `ALERT_SCHEMA`, in event-time order."""
        if not self._alerts:
            return _NO_ALERTS
        times_ms, alerts = zip(*self._alerts, strict=True)
        return (
            encode_messages(list(alerts))
            .with_columns(time_ms=pl.Series(times_ms, dtype=pl.Int64))
            .sort("time_ms", "key")
        )
