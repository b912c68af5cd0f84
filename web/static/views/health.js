// The pipeline: what it has counted, how far behind it is, and what it rejected.

import { useContext } from "preact/hooks";
import { Card, h, Table, Tiles, Warnings } from "lib/components";
import { formatCount, formatDuration, formatTime } from "lib/format";
import { buildApiUrl, HealthContext } from "lib/queries";
import { IS_REPORT } from "lib/report_source";

export function HealthView() {
  const health = useContext(HealthContext);
  const isLive = health.mode === "live";
  const streams = Object.entries(health.streams).map(([name, status]) => ({ name, ...status }));
  const formatTotal = (field) => formatCount(streams.reduce((sum, stream) => sum + (stream[field] ?? 0), 0));
  const columns = [
    ["Stream", (row) => row.name, "text"],
    ["Events", (row) => formatCount(row.events)],
    ["Repeats dropped", (row) => formatCount(row.repeats), "number.optional"],
    ...(isLive ? [["Lag", (row) => formatCount(row.lag)]] : []),
    ["Watermark", (row) => formatTime(row.clock)],
  ];
  return [
    Warnings([health.error, ...health.notes].filter(Boolean)),
    Tiles(
      ["Events counted", formatTotal("events")],
      ["Repeats dropped", formatTotal("repeats")],
      ["Rejected", formatCount(health.rejected)],
      isLive && ["Lag", formatTotal("lag"), "messages waiting"],
    ),
    Card(
      "Streams",
      "Events dated up to the watermark are taken to have arrived.",
      h(Table, { label: "Streams", columns, rows: streams }),
    ),
    health.event_time && DelayCard(health.event_time),
    RejectionsCard(health, isLive),
  ];
}

const DelayCard = (status) =>
  Card(
    "The feed's delay",
    "The time from recent feedback to its arrival here.",
    Tiles(
      ["Median delay", formatDuration(status.median_delay_s)],
      ["99% arrive within", formatDuration(status.p99_delay_s)],
      ["Checkpoints wait", formatDuration(status.hold_s), "for regularly late feedback"],
      ["Corrections", formatCount(status.corrections), "for feedback later than that"],
      ["Retrainings", formatCount(status.retrainings), status.retraining !== "idle" && `one is ${status.retraining}`],
    ),
  );

function RejectionsCard({ rejections = [], dead_letters: deadLetters = [] }, isLive) {
  const countColumns = [
    ["Source", (row) => row.source, "text"],
    ["Reason", (row) => row.reason, "text"],
    ["Events", (row) => formatCount(row.count)],
  ];
  const sampleColumns = [
    ["Source", (row) => [row.source, row.partition, row.position].filter((part) => part != null).join(":"), "text"],
    ["Reason", (row) => row.reason, "text"],
    ["Event", (row) => h("code", row.original), "text"],
  ];
  if (!rejections.length && !deadLetters.length) return Card("Rejected events", "None to show.");
  return Card(
    "Rejected events",
    `All of them are in ${isLive ? "the dead-letter topic" : "rejected.jsonl"}.`,
    h(Table, {
      label: "Rejections by source and reason",
      columns: countColumns,
      rows: rejections,
      pageParameter: "page",
    }),
    !IS_REPORT && h("div.row", h("a.download", { href: `${buildApiUrl("rejected")}?format=csv` }, "Download CSV")),
    deadLetters.length > 0 && [
      h("h3", "Examples"),
      h(Table, {
        label: "Rejected events",
        columns: sampleColumns,
        rows: deadLetters,
        pageParameter: "examples",
        pageSize: 5,
      }),
    ],
  );
}
