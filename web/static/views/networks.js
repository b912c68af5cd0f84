// Which networks help to predict the clicks in each ad set.

import { useEffect, useRef } from "preact/hooks";
import {
  buildErrorBars,
  buildReferenceLine,
  Chart,
  escapeLabel,
  getColor,
  getColumn,
  getSeriesColor,
  getTranslucentColor,
  SERIES_COLOR_COUNT,
} from "lib/charts";
import {
  Badge,
  Caption,
  Card,
  Columns,
  CsvButton,
  Glossary,
  h,
  Input,
  revealElement,
  Table,
  Tiles,
} from "lib/components";
import {
  formatCount,
  formatDate,
  formatFixed,
  formatName,
  formatPercent,
  formatPValue,
  formatQuantity,
} from "lib/format";
import { buildUrl } from "lib/router";
import { filterByWords } from "lib/search";
import { AudienceLink } from "views/audiences";
import { formatList, hasWeights, rankNetworks, useLatestFit } from "views/network_fit";

const TERMS = {
  Network: "The users who visited the same pages of one site, or who declared ties to each other.",
  "Ad set": "A group of ads that is fitted as one: by default, a category.",
  Weight:
    "The share of the prediction of a user's next clicks that comes from one source. An ad set's weights add up to 1.",
  "Own history and population": "The two sources that need no network: the user's earlier clicks, and everyone's.",
  "Gain, or error saved":
    "How much lower the prediction error is with a network than without, on a later period than the fit saw.",
  Verdict:
    "“Helps” if the 95% interval of the gain is above zero, “no evidence” if not, “too little data” if too few users clicked.",
  "Error ratio": "The error with networks over the error without them. Below 1, they help.",
};

export const NetworksView = (parameters) =>
  useLatestFit(hasWeights, (utility, warnings) => Networks(utility, warnings, parameters));

function Networks(utility, warnings, { search = "", set }) {
  const { overall, categories: fits } = utility;
  const names = rankNetworks(utility);
  const helpedCount = fits.filter((fit) => getVerdict(fit) === "helps").length;
  const totalSaving = 1 - overall.test_error / overall.test_error_without_networks || 0;
  const matches = filterByWords(fits, search, (fit) => fit.category).toSorted((a, b) => getSaving(b) - getSaving(a));
  const selected = matches.find((fit) => fit.category === set) ?? matches[0];
  return [
    h("p.finding", describeFinding(overall, helpedCount, fits.length, totalSaving)),
    warnings,
    Tiles(
      [
        "Networks help in",
        `${formatCount(helpedCount)} of ${formatCount(fits.length)}`,
        `ad sets, by ${utility.ad_set}`,
      ],
      ["Test error saved", formatPercent(totalSaving, 1), "against a fit with no networks"],
      [
        "Mean error ratio",
        formatFixed(overall.mean_error_ratio, 3),
        `t-test for a mean below 1: ${formatPValue(overall.p_value)}`,
      ],
      ["Test period", formatDate(utility.periods[3]), `to ${formatDate(utility.periods[4])}, ${utility.method} method`],
    ),
    h(
      "div.columns.top",
      WeightsCard(matches, selected, names),
      h(
        "div.stack",
        selected && h(GainCard, { fit: selected, names, isExplicit: selected.category === set }),
        VerdictsCard(overall, names),
      ),
    ),
    Columns(BaselineCard(overall), overall.contrast && ContrastCard(overall.contrast)),
    Glossary(TERMS),
  ];
}

const getSaving = (fit) => 1 - (fit.error_ratio ?? 1);
const getVerdict = (fit) => getColumn(Object.values(fit.networks), "verdict").sort()[0]; // "helps" sorts first
const VerdictBadge = (verdict) => Badge(verdict, verdict === "helps" && "positive");

function describeFinding({ networks }, helpedCount, adSetCount, saving) {
  const adSets = formatQuantity(adSetCount, "ad set");
  if (!helpedCount) return `No network clearly helps to predict clicks in the ${adSets} fitted.`;
  const [best] = Object.keys(networks).sort((a, b) => networks[b].helps - networks[a].helps);
  const effect = saving > 0 ? `, and cut the prediction error by ${formatPercent(saving, 1)} overall` : "";
  return `Networks help to predict clicks in ${helpedCount} of ${adSets}${effect}; ${best} helps most often.`;
}

function WeightsCard(fits, selected, names) {
  const columns = [
    ["Ad set", (fit) => fit.category, "text"],
    ["Weights", (fit) => WeightBar(fit.weights, names), "text"],
    ["Error saved", (fit) => formatPercent(getSaving(fit), 1), "number.optional"],
    ["Verdict", (fit) => VerdictBadge(getVerdict(fit))],
  ];
  const renderLegendItem = ([name, , color]) =>
    h("span.caption", h("span.swatch", { style: { background: color } }), name);
  const getCsvRows = () =>
    fits.flatMap((fit) => listNetworkRows(fit, names).map((row) => ({ ad_set: fit.category, ...row })));
  return Card(
    "Weights",
    "How much of the prediction of a user's next clicks comes from each source.",
    h(
      "div.row.bottom",
      Input("Search ad sets", "search", { type: "search", reset: { page: null } }),
      selected && CsvButton("weights.csv", getCsvRows),
    ),
    selected && h("div.row", listWeightParts(selected.weights, names).map(renderLegendItem)),
    selected
      ? h(Table, {
          label: "Weights",
          columns,
          rows: fits,
          pageParameter: "page",
          pageSize: 14,
          getSelection: (fit) => ({ set: fit.category }),
          isSelected: (fit) => fit === selected,
        })
      : Caption("No ad set matches."),
  );
}

/** Return [name, weight, colour] for each source. Networks beyond the palette share one part, which says so. */
function listWeightParts(weights, names) {
  const ownColorCount = names.length > SERIES_COLOR_COUNT ? SERIES_COLOR_COUNT - 1 : names.length;
  const otherNames = names.slice(ownColorCount);
  const otherWeight = otherNames.reduce((sum, name) => sum + weights.networks[name], 0);
  return [
    ...names.slice(0, ownColorCount).map((name, index) => [name, weights.networks[name], getSeriesColor(index)]),
    ...(otherNames.length
      ? [[`the ${otherNames.length} other networks`, otherWeight, getSeriesColor(ownColorCount)]]
      : []),
    ["own history", weights.own, getColor("grey")],
    ["population", weights.population, getColor("border")],
  ];
}

function WeightBar(weights, names) {
  const parts = listWeightParts(weights, names).filter(([, weight]) => weight > 0);
  const describePart = ([name, weight]) => `${name}: ${formatFixed(weight)}`;
  const renderPart = (part) =>
    h("span", { title: describePart(part), style: { flexGrow: part[1], background: part[2] } });
  return h("div.bar", { role: "img", "aria-label": parts.map(describePart).join(", ") }, parts.map(renderPart));
}

const listNetworkRows = (fit, names) =>
  names.map((network) => ({ network, weight: fit.weights.networks[network], ...fit.networks[network] }));

function formatGainInterval({ weight, redundant, gain_low: low, gain_high: high }) {
  if (redundant) return "another says the same";
  return weight ? `${formatPercent(low, 1)} to ${formatPercent(high, 1)}` : "left out";
}

function GainCard({ fit, names, isExplicit }) {
  const container = useRef();
  useEffect(() => {
    if (isExplicit) revealElement(container.current);
  }, [fit.category, isExplicit]);
  const rows = listNetworkRows(fit, names).sort((a, b) => b.gain_alone - a.gain_alone);
  const buildTrace = (name, field, color, offset) => ({
    name,
    mode: "markers",
    x: getColumn(rows, field),
    y: rows.map((_, index) => index + offset),
    marker: { color, size: 9 },
    error_x: buildErrorBars(
      getColumn(rows, field),
      getColumn(rows, `${field}_low`),
      getColumn(rows, `${field}_high`),
      color,
    ),
    hoverinfo: "x+name",
  });
  const traces = [
    buildTrace("Beside the others", "gain", getColor("text"), -0.15),
    buildTrace("On its own", "gain_alone", getColor("grey"), 0.15),
  ];
  const ticktext = rows.map((row) => escapeLabel(row.network));
  const y = {
    tickvals: [...rows.keys()],
    ticktext,
    range: [rows.length - 0.5, -0.5],
    showgrid: false,
    zeroline: false,
  };
  const x = { tickformat: ".1%", zeroline: true, showgrid: true, title: "Test error saved, with its 95% interval" };
  const columns = [
    ["Network", (row) => row.network, "text"],
    ["Weight", (row) => formatFixed(row.weight)],
    ["Gain", (row) => formatPercent(row.gain, 1)],
    ["95% interval", formatGainInterval, "number.optional"],
    ["Verdict", (row) => VerdictBadge(row.verdict)],
  ];
  const card = Card(
    fit.category,
    `${formatCount(fit.clicks)} clicks. Fitted on ${formatCount(fit.users_train)} users and tested on ${formatCount(fit.users_test)}.`,
    Chart("Gain of each network", traces, { x, y, height: 120 + 36 * rows.length }),
    h(Table, { label: "Gain of each network", columns, rows }),
    Caption(
      `Own history weighs ${formatFixed(fit.weights.own)}, and the population ${formatFixed(fit.weights.population)}.`,
    ),
    h(
      "div.row",
      h("a", { href: buildUrl("audiences", { set: fit.category }) }, "Whom to target"),
      AudienceLink({ category: fit.category }, "Top users as CSV"),
    ),
  );
  return h("div.ad-set", { ref: container }, card);
}

function VerdictsCard(overall, names) {
  const columns = [
    ["Network", (name) => name, "text"],
    ["Mean weight", (name) => formatFixed(overall.networks[name].mean_weight, 3), "number.optional"],
    ...["helps", "no_evidence", "too_little_data"].map((verdict) => [
      formatName(verdict),
      (name) => formatCount(overall.networks[name][verdict]),
    ]),
  ];
  return Card(
    "Verdicts by network",
    "The number of ad sets with each verdict.",
    h(Table, { label: "Verdicts by network", columns, rows: names }),
    overall.most_networked.length > 0 && Caption(`Most weight on networks: ${formatList(overall.most_networked)}.`),
    overall.least_networked.length > 0 && Caption(`Least: ${formatList(overall.least_networked)}.`),
  );
}

function BaselineCard({ baseline_weights: weights }) {
  const xbins = { start: 0, end: 1.001, size: 0.050001 }; // a weight of exactly 1 belongs to the last bin
  const histogram = { type: "histogram", x: weights, xbins, marker: { color: getTranslucentColor("blue", 0.6) } };
  const layout = { x: { title: "Own history + population", range: [0, 1.01] }, y: { title: "Ad sets" }, bargap: 0.08 };
  const title = "Weight that goes to no network";
  return Card(title, null, Chart(title, [histogram], layout));
}

function ContrastCard({ networks, points, favour_first: favouringFirst, favour_second: favouringSecond }) {
  const weights = Object.values(points);
  const maxWeight = Math.max(...weights.flat(), 0.05);
  const scatter = {
    mode: "markers",
    x: getColumn(weights, 0),
    y: getColumn(weights, 1),
    hovertext: Object.keys(points).map(escapeLabel),
    hoverinfo: "text",
    showlegend: false,
    marker: { color: getTranslucentColor("blue", 0.6), size: 9 },
  };
  const title = "One network against the other";
  return Card(
    title,
    "Each dot is an ad set's weights on the two networks that weigh most.",
    Chart(title, [buildReferenceLine([0, maxWeight], [0, maxWeight]), scatter], {
      x: { title: escapeLabel(networks[0]) },
      y: { title: escapeLabel(networks[1]) },
    }),
    [favouringFirst, favouringSecond].map(
      (adSets, index) => adSets.length > 0 && Caption(`Favour ${networks[index]}: ${formatList(adSets)}.`),
    ),
  );
}
