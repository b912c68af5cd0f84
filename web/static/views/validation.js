// Whether linked users click alike, the networks' statistics, and the input of the fit.

import { buildErrorBars, buildLine, Chart, escapeLabel, getColumn, getSeriesColor, getSeriesDash } from "lib/charts";
import { Card, Columns, Glossary, h, Table, Tiles } from "lib/components";
import { formatCount, formatFixed, formatPercent, formatQuantity, formatTime } from "lib/format";
import { hasWeights, rankNetworks, useLatestFit } from "views/network_fit";

const TERMS = {
  "Linked users, or neighbours":
    "Two users who visited the same page, or who declared a tie. Each such pair is an edge.",
  "Click alike": "The Jaccard similarity of two users' clicks, as a multiple of that of users with no link.",
  Degree: "The number of a user's neighbours.",
  "Page cap": "A page with more visitors than this says little about any two of them, so it links nobody.",
  Periods:
    "Visits of the graph period make the networks. History predicts train for the fit; train predicts test for the verdicts.",
};

export const ValidationView = () => useLatestFit(hasWeights, Validation, (utility) => InputCard(utility.checks));

function Validation(utility, warnings) {
  const order = rankNetworks(utility);
  const networks = utility.networks.toSorted((a, b) => order.indexOf(a.name) - order.indexOf(b.name));
  const caption = `Clicks are compared by ${utility.curves_compare}. Bars are 95% intervals; the last point includes all above it.`;
  const renderCurves = (title, curve, xTitle, y) => Card(title, caption, CurveChart(title, networks, curve, xTitle, y));
  return [
    h("p.finding", describeFinding(networks)),
    warnings,
    Columns(
      renderCurves("Do linked users click alike?", "similarity", "Pages in common", {
        title: "Against unlinked pairs",
        tickprefix: "×",
      }),
      renderCurves("Do users click what their neighbours clicked?", "engagement", "Neighbours who clicked", {
        title: "Chance of a click",
        tickformat: ".0%",
      }),
    ),
    StatisticsCard(networks),
    InputCard(utility.checks),
    Glossary(TERMS),
  ];
}

/** Judge each network by the point of its similarity curve that has the most pairs, so that no point is cherry-picked. */
function describeFinding(networks) {
  const results = networks
    .map(({ name, similarity }) => ({ name, ...similarity.toSorted((a, b) => b.cases - a.cases)[0] }))
    .filter((result) => result.low > 1)
    .sort((a, b) => b.value - a.value);
  const total = formatQuantity(networks.length, "network");
  if (!results.length) return `Linked users do not clearly click more alike than others in the ${total} checked.`;
  const [{ name, value }] = results;
  return `Linked users click more alike than others in ${results.length} of ${total}, most of all in ${name} (×${formatFixed(value)}).`;
}

function CurveChart(label, networks, curve, xTitle, y) {
  const traces = networks.map((network, index) => {
    const [x, values, lows, highs] = ["k", "value", "low", "high"].map((field) => getColumn(network[curve], field));
    return {
      ...buildLine(escapeLabel(network.name), x, values, getSeriesColor(index), { dash: getSeriesDash(index) }),
      error_y: buildErrorBars(values, lows, highs, getSeriesColor(index)),
    };
  });
  return Chart(label, traces, {
    x: { title: xTitle, tickformat: "d", dtick: 1 },
    y: { ...y, rangemode: "tozero" },
    height: 300 + 10 * networks.length, // leaves room for the legend
    showlegend: true,
  });
}

function StatisticsCard(rows) {
  const renderEstimate = (field) => (row) => (row.sampled ? "≈ " : "") + formatCount(row[field]);
  const columns = [
    ["Network", (row) => row.name, "text"],
    ["Users", (row) => formatCount(row.users)],
    ["Pages", (row) => formatCount(row.pages)],
    ["Visits", (row) => formatCount(row.visits)],
    ["Ties", (row) => formatCount(row.ties)],
    ["Pages over the cap", (row) => formatCount(row.pages_over_cap)],
    ["Edges", renderEstimate("edges")],
    ["Median degree", renderEstimate("median_degree")],
    ["Edges with shared clicks", renderEstimate("edges_with_shared_clicks")],
  ];
  const caption =
    rows.some((row) => row.sampled) && "≈ marks an estimate from a sample of the users, as the curves then are.";
  return Card("The networks", caption, h(Table, { label: "The networks", columns, rows }));
}

function InputCard(checks) {
  const columns = [
    ["Period", (row) => row.name, "text"],
    ["From", (row) => formatTime(row.since), "date"],
    ["Until", (row) => formatTime(row.until), "date"],
    ["Rows", (row) => formatCount(row.rows)],
    ["Usable", (row) => formatCount(row.usable)],
    ["Users", (row) => formatCount(row.users)],
  ];
  return Card(
    "The input",
    null,
    Tiles(
      ["Clicking users in a network", formatCount(checks.shared_users), `of ${formatCount(checks.clicking_users)}`],
      ["Clicks in an ad set", formatPercent(checks.coverage)],
      ["Visits lost to the page cap", formatCount(checks.visits_over_cap)],
    ),
    h(Table, { label: "Periods", columns, rows: checks.periods }),
  );
}
