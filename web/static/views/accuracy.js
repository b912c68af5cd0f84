// The forecasts against the outcomes, and the checks of the model's assumptions.

import {
  buildErrorBars,
  buildLine,
  buildReferenceLine,
  Chart,
  getColor,
  getColumn,
  getSeriesColor,
  getTranslucentColor,
} from "lib/charts";
import { Caption, Card, Columns, CsvButton, EmptyState, h, QueryResult, Table, Tiles, Toggle } from "lib/components";
import {
  findDistinguishingDigits,
  formatAge,
  formatCount,
  formatDuration,
  formatFixed,
  formatPercent,
  formatPValue,
  formatSignificant,
} from "lib/format";
import { useQuery } from "lib/queries";
import { parseScope, ScopeSelect } from "views/filters";

const ERROR_FIELDS = { error: "Ripplecast", static_error: "Static", szabo_huberman_error: "Szabo–Huberman" };
const FIELD_CHECKS = {
  total_ratio: "Sum of the means ÷ actual total",
  observed_ratio: "Feedback reported at the time ÷ as known now",
  times_usual_slope: "Slope of the final times usual on the published one",
  breakout_precision: "Share of breakouts that held",
  breakout_recall: "Share of the final breakouts that were flagged",
  cold_error: "Error of cold forecasts",
  warm_error: "Error of the others",
};
const WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];

export function AccuracyView({ scope, horizon }) {
  const overview = useQuery("overview");
  const score = useQuery("score", parseScope(scope));
  return QueryResult(overview, (data) => [
    h("div.row.controls", ScopeSelect("Accuracy for", data, scope, { page: null })),
    QueryResult(score, (result) => Score(result, Number(horizon))),
  ]);
}

function Score(score, requestedHorizonS) {
  if (!score.accuracy.length) return EmptyState(score.notes);
  const horizons = [...new Set(getColumn(score.accuracy, "horizon_s"))].sort((a, b) => a - b);
  const horizonS = horizons.includes(requestedHorizonS) ? requestedHorizonS : horizons.at(-1);
  const rows = score.accuracy.filter((row) => row.horizon_s === horizonS);
  const horizonOptions = horizons.map((seconds) => [seconds, formatDuration(seconds)]);
  return [
    h(
      "div.row",
      "Forecasts of the count at",
      Toggle("Horizon", "horizon", horizonOptions, horizonS),
      CsvButton("accuracy.csv", () => rows.map(({ calibration, ...fields }) => fields)),
    ),
    Columns(ErrorCard(rows), CalibrationCard(rows)),
    AccuracyTable(rows),
    FieldChecksCard(score.fields),
    Columns(SvmChartCard(score.against_svm), SvmTableCard(score.against_svm)),
    score.fit && Columns(FitCard(score.fit), score.fit.rhythms.map(PeriodicityCard)),
    StatisticsCard(score.statistics),
    score.notes.map((note) => Caption(note)),
  ];
}

/** Format `value` with enough digits to tell it from its competitors in `values`, in bold if it alone is `best`. */
function Comparison(value, values, best) {
  const text = formatSignificant(value, findDistinguishingDigits(values));
  return value === best && values.filter((other) => other === best).length === 1 ? h("strong", text) : text;
}

function ErrorCard(rows) {
  const ages = rows.map((row) => formatAge(row.age_s));
  const traces = Object.entries(ERROR_FIELDS).map(([field, name], index) =>
    buildLine(name, ages, getColumn(rows, field), getSeriesColor(index), { width: index ? 2 : 3 }),
  );
  const axes = { x: { title: "Age of the post at the forecast" }, y: { rangemode: "tozero", hoverformat: ".3g" } };
  return Card("Error", "Mean squared error of log(1 + count). Lower is better.", Chart("Error by age", traces, axes));
}

function AccuracyTable(rows) {
  const renderError = (field) => (row) => {
    const errors = Object.keys(ERROR_FIELDS).map((name) => row[name]);
    return Comparison(row[field], errors, Math.min(...errors));
  };
  const columns = [
    ["Made at", (row) => formatAge(row.age_s), "text"],
    ["Posts", (row) => formatCount(row.efforts), "number.optional"],
    ...Object.entries(ERROR_FIELDS).map(([field, name]) => [name, renderError(field)]),
    ["R²", (row) => formatFixed(row.r2), "number.optional"],
    ["Pinball loss", (row) => formatSignificant(row.pinball), "number.optional"],
    ...[50, 80, 90].map((width) => [`Inside ${width}% range`, (row) => formatPercent(row[`coverage_${width}`])]),
  ];
  return Card("Against the baselines", "The lowest error is in bold.", h(Table, { label: "Accuracy", columns, rows }));
}

function CalibrationCard(rows) {
  const traces = rows.map((row, index) => {
    const [levels, lows, highs] = ["level", "below", "at_or_below"].map((field) => getColumn(row.calibration, field));
    const y = levels.map((level, i) => Math.min(Math.max(level, lows[i]), highs[i]));
    const x = levels.map((level) => level + (index - (rows.length - 1) / 2) * 0.006);
    const color = getSeriesColor(index);
    const style = { mode: "markers", marker: { color, size: 5 }, hoverinfo: "y+name" };
    return { name: formatAge(row.age_s), x, y, error_y: buildErrorBars(y, lows, highs, color), ...style };
  });
  const axis = { tickformat: ".0%", range: [0, 1.02] };
  return Card(
    "Calibration",
    "A bar spans the outcomes that tied with a quantile. Its dot, where it comes nearest the diagonal, should lie on it.",
    Chart("Calibration of the quantiles", [buildReferenceLine([0, 1], [0, 1]), ...traces], {
      x: { ...axis, title: "Quantile" },
      y: { ...axis, title: "Outcomes below it" },
    }),
  );
}

function SvmChartCard(rows) {
  const x = rows.map((row) => formatDuration(row.horizon_s));
  const traces = [
    buildLine("Actual", x, getColumn(rows, "mean_count"), getColor("text"), { width: 3 }),
    buildLine("Ripplecast", x, getColumn(rows, "mean_forecast"), getColor("blue")),
    buildLine("SVM", x, getColumn(rows, "mean_svm"), getColor("orange")),
  ];
  const y = { title: "Feedback per post", rangemode: "tozero", hoverformat: ".1f" };
  const chart = Chart("Mean cumulative feedback by horizon", traces, { x: { title: "Horizon" }, y, height: 240 });
  const caption = "The paper's Figure 5: mean cumulative feedback, and what was predicted for it at launch.";
  return rows.length > 0 && Card("Model against baseline", caption, chart);
}

function FieldChecksCard(checks) {
  const columns = [
    ["Check", ([, title]) => title, "text"],
    ...checks.map((check) => [formatAge(check.age_s), ([field]) => formatFixed(check[field])]),
  ];
  const table = h(Table, { label: "Other fields", columns, rows: Object.entries(FIELD_CHECKS) });
  return (
    checks.length > 0 && Card("The other fields of a forecast", "At the last horizon, by the forecast's age.", table)
  );
}

function SvmTableCard(rows) {
  const buildColumns = (heading, fields) =>
    fields.map((field, index) => [
      index ? `${heading}, SVM` : heading,
      (row) => Comparison(row[field], [row[fields[0]], row[fields[1]]], Math.max(row[fields[0]], row[fields[1]])),
    ]);
  const columns = [
    ["Horizon", (row) => formatDuration(row.horizon_s), "text"],
    ["Posts", (row) => formatCount(row.efforts), "number.optional"],
    ...buildColumns("R²", ["r2", "svm_r2"]),
    ...buildColumns("R² of logs", ["log_r2", "svm_log_r2"]),
  ];
  return Card(
    "Against the paper's SVM",
    "Forecasts made at launch and cut to five classes, on the later half of the posts. The higher R² is in bold.",
    rows.length ? h(Table, { label: "Against the SVM", columns, rows }) : Caption("Too few posts so far."),
  );
}

function FitCard(fit) {
  const note = `of ${formatCount(fit.users_tested)} active users reject it`;
  const ages = fit.curve.map((point) => formatDuration(point.horizon_s));
  const traces = [
    buildLine("Observed", ages, getColumn(fit.curve, "observed"), getColor("text")),
    buildLine("Gamma mixture", ages, getColumn(fit.curve, "mixture"), getColor("blue")),
  ];
  const y = { title: "Responded", tickformat: ".0%", rangemode: "tozero" };
  return Card(
    "Reaction times",
    "A distribution that holds is rejected for 5% of users. The mixture is fitted on earlier posts.",
    Tiles(
      ["Gamma", formatPercent(fit.gamma_rejected), note],
      ["Exponential", formatPercent(fit.exponential_rejected), note],
      ["Variance ÷ mean", formatSignificant(fit.dispersion), "of a brand's counts"],
    ),
    ages.length > 0 && Chart("Share of first responses by age", traces, { y, height: 170 }),
  );
}

function PeriodicityCard({ unit, observed, expected, gap, p_value: pValue }) {
  const x = unit === "hour" ? [...observed.keys()] : WEEKDAYS;
  const traces = [
    { name: "Observed", type: "bar", x, y: observed, marker: { color: getTranslucentColor("blue", 0.45) } },
    buildLine("Expected from the launches", x, expected, getColor("orange")),
  ];
  return Card(
    `Feedback by ${unit}, in UTC`,
    `${formatPercent(gap, 1)} of it comes at other times than the posts' launches explain (${formatPValue(pValue)}).`,
    Chart(`Feedback by ${unit}`, traces, { y: { tickformat: ".0%" }, height: 200 }),
  );
}

function StatisticsCard(rows) {
  const formatMinutes = (minutes) => formatDuration(minutes == null ? null : 60 * minutes);
  const columns = [
    ["Category", (row) => row.category, "text"],
    ["Brands", (row) => formatCount(row.brands)],
    ["Posts", (row) => formatCount(row.efforts)],
    ["Feedback", (row) => formatCount(row.feedback)],
    ["Fans", (row) => formatCount(row.fans)],
    ["Active fans", (row) => formatCount(row.active_fans)],
    ["Per active fan", (row) => formatSignificant(row.feedback_per_active_fan)],
    ["Mean wait", (row) => formatMinutes(row.wait_min)],
    ["Half-life", (row) => formatMinutes(row.half_life_min)],
    ["Positive", (row) => formatPercent(row.positive_share)],
  ];
  const title = "Finished posts by category";
  return rows.length > 0 && Card(title, null, h(Table, { label: title, columns, rows, pageParameter: "page" }));
}
