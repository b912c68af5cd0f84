// One post's feedback beside the forecasts that were made for it.

import { useContext, useEffect, useRef } from "preact/hooks";
import { Badge, Caption, h, QueryResult, revealElement, Table, Tiles, Toggle } from "lib/components";
import { FanChart } from "lib/fan_chart";
import { formatAge, formatCount, formatDuration, formatInterval, formatRatio, formatTime } from "lib/format";
import { HealthContext, useLiveQuery } from "lib/queries";

const REFRESH_INTERVAL_MS = 1000;
const FAN_LEVELS = ["0.05", "0.25", "0.75", "0.95"];
const DEFAULT_CHECKPOINT_INDEX = 2; // a later checkpoint has almost no interval left to show

export const getEffortTitle = (effort) => effort.text?.trim() || `Post ${effort.effort_id}`;
export const describeEffort = (effort) => [
  h("bdi", effort.brand_id),
  ` · ${formatTime(effort.ts)}`,
  effort.kind && ` · ${effort.kind}`,
];

/** `age` is the age of the forecast to show, or "now". `isExplicit` means that the user has selected the post. */
export function PostDetail({ effortId, age, isExplicit, overview }) {
  const timeline = useLiveQuery("timeline", { effort_id: effortId }, REFRESH_INTERVAL_MS);
  const isWorker = useContext(HealthContext).mode === "live";
  const card = useRef();
  const isLoaded = timeline.data !== undefined;
  useEffect(() => {
    if (isExplicit) revealElement(card.current);
  }, [effortId, isExplicit, isLoaded]);
  const renderPost = (data) => Post(data, overview.horizons, age ?? (isWorker && "now"));
  return h("section.card.post", { ref: card }, QueryResult(timeline, renderPost));
}

function Post({ effort, curve, forecasts, latest, kinds, age_s: watermarkAgeS }, horizons, requestedAge) {
  const forecastsByAge = groupCheckpoints(forecasts);
  if (latest) forecastsByAge.set("now", latest);
  const ages = [...forecastsByAge.keys()];
  const defaultAge = ages[Math.min(DEFAULT_CHECKPOINT_INDEX, ages.length - 1)];
  const age = forecastsByAge.has(requestedAge) ? requestedAge : defaultAge;
  const forecast = forecastsByAge.get(age);
  const lastHorizon = forecast?.horizons.at(-1);
  const { age_s: agesS = [], count: counts = [] } = curve ?? {};
  const currentAgeS = Math.max(latest?.age_s ?? watermarkAgeS, ...agesS);
  // The stored curve trails the count by the watermark's delay.
  const fullCurve = { age_s: [0, ...agesS, currentAgeS], count: [0, ...counts, effort.observed] };
  const ageOptions = ages.map((value) => [value, value === "now" ? value : formatAge(Number(value))]);
  return [
    h("h2.quote", { dir: "auto", tabindex: 0 }, getEffortTitle(effort)),
    h(
      "div.row",
      Caption(describeEffort(effort)),
      effort.breakout && Badge("breakout", "alert"),
      effort.incomplete && Badge("the log holds only part of its feedback", "negative"),
    ),
    Tiles(
      [effort.final ? "In the end" : "So far", formatCount(effort.observed), `after ${formatDuration(currentAgeS)}`],
      !effort.incomplete && ["Times usual", formatRatio(effort.times_usual), effort.final ? "in the end" : "expected"],
      lastHorizon && [
        `Forecast at ${formatAge(forecast.age_s)}`,
        h("span.estimate", formatCount(lastHorizon.estimate)),
        `by ${formatDuration(lastHorizon.horizon_s)}`,
      ],
      lastHorizon && [
        "90% range",
        h("span.interval", formatInterval(lastHorizon)),
        forecast.cold && "little history yet",
      ],
    ),
    FanChart(forecast, horizons, fullCurve),
    ages.length > 0 && h("div.row", Caption("Forecast made at"), Toggle("Forecast made at", "age", ageOptions, age)),
    KindTable(kinds),
  ];
}

/** Convert checkpoints from columns to the shape of forecast messages, by age. */
function groupCheckpoints(columns) {
  const forecastsByAge = new Map();
  for (const [row, ageS] of (columns?.age_s ?? []).entries()) {
    const getValue = (name) => columns[name][row];
    const key = String(ageS);
    if (!forecastsByAge.has(key)) {
      forecastsByAge.set(key, { age_s: ageS, observed: getValue("observed"), cold: getValue("cold"), horizons: [] });
    }
    const quantiles = Object.fromEntries(FAN_LEVELS.map((level) => [level, getValue(`q${level}`)]));
    forecastsByAge
      .get(key)
      .horizons.push({ horizon_s: getValue("horizon_s"), estimate: getValue("estimate"), quantiles });
  }
  return forecastsByAge;
}

/** The forecast of each kind of feedback; `kinds` is as in a forecast message. */
export function KindTable(kinds) {
  const rows = Object.entries(kinds ?? {}).map(([kind, forecast]) => ({
    kind,
    ...forecast,
    ...forecast.horizons.at(-1),
  }));
  if (!rows.length) return null;
  const columns = [
    ["Kind of feedback", (row) => row.kind, "text"],
    ["So far", (row) => formatCount(row.observed)],
    [`By ${formatDuration(rows[0].horizon_s)}`, (row) => formatCount(row.estimate)],
    ["90% range", formatInterval, "number.optional"],
    ["Times usual", (row) => formatRatio(row.times_usual)],
  ];
  return h(Table, { label: "Kinds of feedback", columns, rows });
}
