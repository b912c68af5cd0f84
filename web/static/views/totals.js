// Feedback in aggregate: totals by brand and day, breakout alerts, and launches beside feedback over time.

import { buildErrorBars, Chart, getColor, getColumn, getTranslucentColor } from "lib/charts";
import { Caption, Card, CsvButton, h, QueryResult, Select, Table } from "lib/components";
import { formatAge, formatCount, formatDuration, formatRatio, formatTime } from "lib/format";
import { useLiveQuery, useQuery } from "lib/queries";
import { IS_REPORT } from "lib/report_source";
import { buildUrl } from "lib/router";
import { BrandSelect, DateInputs, getTimeRange, sortNames } from "views/filters";

const REFRESH_INTERVAL_MS = 15_000;
const MAX_CHARTED_DAYS = 60;
const FIRST_PAGES = { page: null, alerts: null };

export function TotalsView({ brand, category, kind, from, to }) {
  const overview = useQuery("overview");
  const feedbackKinds = useQuery("kinds").data ?? [];
  const filters = { brand_id: brand, ...getTimeRange(from, to) };
  const totals = useLiveQuery("totals", { ...filters, feedback_kind: kind }, REFRESH_INTERVAL_MS);
  const alerts = useLiveQuery("alerts", { brand_id: brand }, REFRESH_INTERVAL_MS);
  const activity = useLiveQuery(
    "activity",
    { ...filters, category: brand ? undefined : category },
    REFRESH_INTERVAL_MS,
  );
  const buildOptions = (allLabel, names) => [["", allLabel], ...sortNames(names).map((name) => [name, name])];
  return QueryResult(overview, (data) => [
    h(
      "div.row.controls",
      BrandSelect(data, brand, FIRST_PAGES),
      feedbackKinds.length > 1 && Select("Kind of feedback", "kind", buildOptions("All kinds", feedbackKinds), kind),
      !IS_REPORT && DateInputs(FIRST_PAGES),
    ),
    h(
      "div.columns.top",
      Card(
        "Totals by brand and day",
        `The feedback that each day's posts have, and will have ${formatDuration(data.horizons.at(-1))} after their launch. Without dates, it shows the last 30 days.`,
        QueryResult(totals, Totals),
      ),
      h(
        "div.stack",
        Card(
          "Posts and feedback over time",
          "After the paper's Figure 3. Without dates, it shows the last 14 days.",
          !brand &&
            data.categories.length > 0 &&
            h(
              "div.row.controls",
              Select("Category", "category", buildOptions("All categories", data.categories), category),
            ),
          QueryResult(activity, ActivityChart),
        ),
        Card("Alerts", "The latest posts to break out: far above their brand's usual.", QueryResult(alerts, Alerts)),
      ),
    ),
  ]);
}

function Totals(rows) {
  if (!rows.length) return Caption("No post was launched on these days.");
  const columns = [
    ["Day", (row) => row.day, "date"],
    ["Brand", (row) => row.brand_id, "text"],
    ["Posts", (row) => formatCount(row.efforts), "number.optional"],
    ["So far", (row) => formatCount(row.observed)],
    ["Forecast", (row) => (row.unfinished ? formatCount(row.mean) : "final")],
    ["80% range", (row) => (row.unfinished ? `${formatCount(row.low)}–${formatCount(row.high)}` : "")],
  ];
  return [
    TotalsChart(rows),
    h(Table, { label: "Totals by brand and day", columns, rows, pageParameter: "page" }),
    h(
      "div.row",
      CsvButton("totals.csv", () => rows),
    ),
  ];
}

/** Means add across brands, but intervals do not, so only a single brand's chart has error bars. */
function TotalsChart(rows) {
  const rowsByDay = [...Map.groupBy(rows, (row) => row.day)].slice(0, MAX_CHARTED_DAYS);
  const x = getColumn(rowsByDay, 0);
  const sumByDay = (field) => rowsByDay.map(([, dayRows]) => dayRows.reduce((sum, row) => sum + row[field], 0));
  const [observed, means] = [sumByDay("observed"), sumByDay("mean")];
  const isSingleBrand = new Set(getColumn(rows, "brand_id")).size === 1;
  const traces = [
    { name: "So far", type: "bar", x, y: observed, marker: { color: getColor("blue") } },
    {
      name: "Still to come",
      type: "bar",
      x,
      y: means.map((mean, index) => mean - observed[index]),
      marker: { color: getTranslucentColor("blue", 0.3) },
      error_y: isSingleBrand ? buildErrorBars(means, sumByDay("low"), sumByDay("high"), getColor("muted")) : undefined,
    },
  ];
  const y = { title: "Feedback", hoverformat: ",.0f" };
  return Chart("Total feedback by day of launch", traces, { x: { type: "date" }, y, barmode: "stack", height: 240 });
}

function ActivityChart(rows) {
  const x = rows.map((row) => row.time.slice(0, -1)); // without the zone, Plotly leaves the time as it is
  const launches = rows.filter((row) => row.efforts > 0);
  const traces = [
    {
      name: "Feedback",
      x,
      y: getColumn(rows, "feedback"),
      mode: "lines",
      line: { color: getColor("blue"), width: 1.5 },
    },
    {
      name: "Launches",
      x: launches.map((row) => row.time.slice(0, -1)),
      y: launches.map(() => 0),
      text: getColumn(launches, "efforts"),
      hovertemplate: "%{text} launched<extra></extra>",
      mode: "markers",
      marker: {
        color: getColor("orange"),
        symbol: "triangle-up",
        size: launches.map((row) => Math.min(6 + row.efforts, 14)),
      },
    },
  ];
  const hours = rows.length > 1 ? (Date.parse(rows[1].time) - Date.parse(rows[0].time)) / 3_600_000 : 1;
  const axes = { x: { type: "date", title: "UTC" }, y: { title: `Feedback per ${hours} h`, rangemode: "tozero" } };
  return Chart("Launches and feedback over time", traces, axes);
}

function Alerts(rows) {
  const renderLink = (row) =>
    h("a", { href: buildUrl("posts", { status: "all", post: row.effort_id }) }, row.effort_id);
  const columns = [
    ["Post", (row) => [renderLink(row), Caption(h("bdi", row.brand_id), ` · ${formatTime(row.as_of)}`)], "text"],
    ["At", (row) => formatAge(row.age_s)],
    ["Feedback", (row) => formatCount(row.observed)],
    ["Times usual", (row) => formatRatio(row.times_usual)],
  ];
  const table = h(Table, { label: "Alerts", columns, rows, pageParameter: "alerts", pageSize: 6 });
  return rows.length ? table : Caption("No post has broken out.");
}
