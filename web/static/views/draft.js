// Forecasts for versions of a post that has not been published.

import { buildBand, buildLine, Chart, getColor, getColumn } from "lib/charts";
import { Caption, Card, EmptyState, h, Input, QueryResult, Select, Tiles, Warnings } from "lib/components";
import { FanChart } from "lib/fan_chart";
import { formatCount, formatDuration, formatInterval, formatPercent, formatRatio, formatTime } from "lib/format";
import { useQuery } from "lib/queries";
import { IS_REPORT } from "lib/report_source";
import { setParameters } from "lib/router";
import { normalizeText } from "lib/search";
import { sortNames } from "views/filters";
import { KindTable } from "views/post_detail";

const VERSION_NAMES = ["A", "B", "C", "D"];
const VERSION_FIELDS = ["text", "kind", "at"];
const DEBOUNCE = { debounceMs: 300 };

export function DraftView(parameters) {
  const renderDraft = (overview) => {
    if (IS_REPORT && !overview.brands.length) return EmptyState("This log has no posts.");
    return (IS_REPORT ? SavedDraft : Draft)(overview, { brand: overview.brands[0], ...parameters });
  };
  return QueryResult(useQuery("overview"), renderDraft);
}

function Draft(overview, parameters) {
  const brand = matchName(parameters.brand ?? "", overview.brands);
  const timezone = overview.timezones[brand] ?? overview.timezones["*"];
  const versionCount = Math.min(Math.max(parseInt(parameters.versions) || 1, 1), VERSION_NAMES.length);
  const goal = { at_least: parameters.goal, within_s: parameters.within };
  const getVersion = (index) => VERSION_FIELDS.map((field) => parameters[field + VERSION_NAMES[index]]);
  const setVersions = (versions) =>
    setParameters({
      versions: versions.length,
      ...Object.fromEntries(
        VERSION_NAMES.flatMap((name, index) => VERSION_FIELDS.map((field, i) => [field + name, versions[index]?.[i]])),
      ),
    });
  const versions = Array.from({ length: versionCount }, (_, index) => getVersion(index));
  const horizonOptions = overview.horizons.toReversed().map((seconds) => [seconds, formatDuration(seconds)]);
  const renderVersion = ([text, kind, at], index) =>
    h(Version, {
      name: VERSION_NAMES[index],
      overview,
      typedKind: kind,
      draft: { brand_id: brand, text, kind: kind && matchName(kind, overview.kinds), at, timezone },
      goal,
      onRemove: versionCount > 1 && (() => setVersions(versions.toSpliced(index, 1))),
    });
  return [
    Card(
      "Draft a post",
      "What its forecast would be at launch. The forecasts follow as you type.",
      h(
        "div.row.bottom",
        Input("Brand", "brand", { list: "brands", placeholder: overview.brands[0] }),
        Input("Goal: at least", "goal", { type: "number", min: 1, placeholder: "responses" }),
        Select("Within", "within", horizonOptions, parameters.within ?? overview.horizons.at(-1)),
        versionCount < VERSION_NAMES.length &&
          h("button", { type: "button", onClick: () => setVersions([...versions, versions.at(-1)]) }, "Add a version"),
      ),
      Warnings(describeMatch("brand", parameters.brand, brand, overview.brands)),
      Suggestions("brands", overview.brands),
      Suggestions("kinds", overview.kinds),
    ),
    h("div.columns.versions", versions.map(renderVersion)),
  ];
}

function Version({ name, overview, typedKind, draft, goal, onRemove }) {
  const outlook = useQuery(draft.brand_id && "draft", { ...draft, ...goal }, DEBOUNCE);
  const hours = useQuery(draft.brand_id && "draft-hours", draft, DEBOUNCE);
  return h(
    "section.card.version",
    h(
      "div.row",
      h("h2", `Version ${name}`),
      onRemove && h("button.end", { type: "button", onClick: onRemove }, "Remove"),
    ),
    Input("Text", `text${name}`, { tag: "textarea" }),
    h(
      "div.row",
      Input("Kind", `kind${name}`, { list: "kinds" }),
      Input(`Launch, in ${draft.timezone}`, `at${name}`, { type: "datetime-local" }),
    ),
    Warnings(describeMatch("kind", typedKind, draft.kind, overview.kinds)),
    draft.brand_id
      ? h(
          "div.stack.outlook",
          QueryResult(outlook, (answer) => Outlook(answer, overview.horizons)),
          hours.data && HourChart(hours.data, draft.timezone),
        )
      : Caption("Enter a brand."),
  );
}

/** Return `name` as `knownNames` spell it, if only its case, accents or surrounding spaces differ. */
function matchName(name, knownNames) {
  if (knownNames.includes(name)) return name;
  return knownNames.find((known) => normalizeText(known) === normalizeText(name.trim())) ?? name;
}

function describeMatch(noun, typedName, name, knownNames) {
  if (!typedName) return [];
  if (knownNames.includes(name)) return typedName === name ? [] : [`Using the ${noun} “${name}”.`];
  const examples = knownNames.length ? ` The most frequent are ${knownNames.slice(0, 5).join(", ")}.` : "";
  return [`No post has the ${noun} “${name}”, so the forecast knows nothing about it.${examples}`];
}

const Suggestions = (id, values) =>
  h(
    "datalist",
    { id },
    values.map((value) => h("option", { value })),
  );

function Outlook({ forecast, at_least: target, within_s: withinS, chance, time_to_reach_s: timesToReachS }, horizons) {
  const lastHorizon = forecast.horizons.at(-1);
  const medianTimeS = timesToReachS?.["0.5"];
  return [
    h(
      "div",
      h("h3", "Outlook"),
      Caption(
        h("bdi", forecast.brand_id),
        ` · ${formatTime(forecast.as_of)}`,
        forecast.cold && " · little history yet",
      ),
    ),
    Tiles(
      [
        "Forecast",
        h("span.estimate", formatCount(lastHorizon.estimate)),
        `by ${formatDuration(lastHorizon.horizon_s)}`,
      ],
      ["90% range", formatInterval(lastHorizon)],
      ["Times usual", formatRatio(forecast.times_usual)],
      target != null && [
        `${formatCount(target)} within ${formatDuration(withinS)}`,
        formatPercent(chance),
        medianTimeS != null && `even odds by ${formatDuration(medianTimeS)}`,
      ],
    ),
    FanChart(forecast, horizons, null, 240),
    KindTable(forecast.kinds),
  ];
}

function HourChart(rows, timezone) {
  const hours = rows.map((row) => row.local_time.slice(11, 16));
  const best = rows.reduce((first, second) => (second.estimate > first.estimate ? second : first));
  const traces = [
    buildBand("50% range", hours, getColumn(rows, "q0.25"), getColumn(rows, "q0.75"), 0.2),
    buildLine("Forecast", hours, getColumn(rows, "estimate"), getColor("blue")),
  ];
  return [
    h(
      "div",
      h("h3", "By hour of launch"),
      Caption(
        `On ${best.local_time.slice(0, 10)}, the forecast is highest at ${best.local_time.slice(11, 16)} ${timezone}.`,
      ),
    ),
    Chart("Forecast by hour of launch", traces, {
      x: { type: "category", nticks: 9 },
      y: { rangemode: "tozero" },
      height: 200,
    }),
  ];
}

function SavedDraft(overview, { brand }) {
  const options = sortNames(overview.draft_brands).map((name) => [name, name]);
  return h(
    "div.columns.top",
    Card(
      "Draft a post",
      "What its forecast would be at launch.",
      h("div.row", Select("Brand", "brand", options, brand)),
      h("p", "A report holds the outlook of a post with no text. To try a wording, a time or a goal, serve its state:"),
      h("code", "ripplecast serve --state out/state"),
    ),
    h(SavedOutlook, { brand, horizons: overview.horizons }),
  );
}

const SavedOutlook = ({ brand, horizons }) =>
  h(
    "section.card",
    QueryResult(useQuery("draft", { brand_id: brand }), (answer) => Outlook(answer, horizons)),
  );
