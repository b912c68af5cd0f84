// What has been associated with more feedback: times, kinds, calls to action and phrases.

import { buildErrorBars, Chart, escapeLabel, getColor, getColumn, getTranslucentColor } from "lib/charts";
import { Badge, Caption, Card, Columns, CsvButton, EmptyState, h, QueryResult, Table, Tiles } from "lib/components";
import { formatCount, formatFixed, formatName, formatPercent, formatRatio } from "lib/format";
import { useQuery } from "lib/queries";
import { parseScope, ScopeSelect } from "views/filters";

const COMPARISON = "Against the average post. Grey may be chance.";

export function AdviceView({ scope }) {
  const overview = useQuery("overview");
  const advice = useQuery("advice", parseScope(scope));
  return QueryResult(overview, (data) => [
    h("div.row.controls", ScopeSelect("Advice for", data, scope, { more: null, less: null })),
    QueryResult(advice, (result) => Advice(result, describeTimezone(data.timezones, result.brand_id))),
  ]);
}

function describeTimezone(timezones, brand) {
  if (brand) return timezones[brand] ?? timezones["*"];
  const zones = [...new Set(Object.values(timezones))];
  return zones.length > 1 ? `each brand's own time zone (${zones.join(", ")})` : zones[0];
}

function Advice(advice, timezone) {
  if (!advice.choices.length) return EmptyState(advice.notes);
  const selectFeature = (feature) => advice.choices.filter((choice) => choice.feature === feature);
  const bestTiles = advice.recommended.map((choice) => [
    isTextFlag(choice) ? "Wording" : `Best ${choice.feature.replace("since_last", "pause")}`,
    formatChoice(choice),
    `${formatRatio(choice.lift)} (${formatBounds(choice)})${choice.clear ? "" : ", may be chance"}`,
  ]);
  return [
    bestTiles.length
      ? Tiles(...bestTiles)
      : EmptyState(`No choice stands out in ${formatCount(advice.efforts)} posts.`),
    Columns(
      LiftCard("Hour", `In ${timezone}. ${COMPARISON}`, selectFeature("hour")),
      LiftCard("Weekday", `In ${timezone}. ${COMPARISON}`, selectFeature("weekday")),
    ),
    Columns(
      LiftCard("Kind", COMPARISON, selectFeature("kind")),
      LiftCard("Time since the brand's last post", COMPARISON, selectFeature("since_last")),
    ),
    advice.phrases_tested > 0 &&
      Columns(
        PhraseCard("Phrases that go with more feedback", advice.phrases, advice.phrases_tested, "more"),
        PhraseCard("Phrases that go with less", advice.phrases_to_avoid, advice.phrases_tested, "less"),
      ),
    Columns(
      WordingCard(advice.choices.filter(isTextFlag)),
      h(
        "div.stack",
        RecipeCard("The best post to write", "The choices above, completed by these posts' own habits.", advice.recipe),
        RecipeCard(
          "The paper's Equation 3.1",
          "The chance of top feedback, weighted by how usual a post is in its category.",
          advice.category_recipe,
        ),
      ),
    ),
    h(
      "div.row",
      Caption(`From ${formatCount(advice.efforts)} posts. ${advice.notes.join(" ")}`),
      CsvButton("advice.csv", () => advice.choices),
    ),
  ];
}

const isTextFlag = (choice) => choice.level === "yes" && choice.feature !== "kind";
const formatChoice = (choice) =>
  isTextFlag(choice) ? formatName(choice.feature).replace("asks", "asks to") : choice.level;
const formatBounds = ({ low, high }) => `${formatFixed(low)}–${formatFixed(high)}`;

function LiftCard(title, caption, choices) {
  if (!choices.length) return null;
  const getColorName = (choice) => (choice.clear ? (choice.lift > 1 ? "green" : "red") : "grey");
  const lifts = getColumn(choices, "lift");
  const bars = {
    type: "bar",
    x: choices.map((choice) => escapeLabel(formatChoice(choice))),
    y: lifts.map((lift) => lift - 1),
    marker: { color: choices.map((choice) => getTranslucentColor(getColorName(choice), 0.7)) },
    error_y: buildErrorBars(lifts, getColumn(choices, "low"), getColumn(choices, "high"), getColor("muted")),
    hovertext: choices.map(
      (choice) => `${formatRatio(choice.lift)} (${formatBounds(choice)}), ${choice.efforts} posts`,
    ),
    hoverinfo: "x+text",
  };
  const x = { type: "category", nticks: choices.length > 21 ? 9 : undefined };
  return Card(
    title,
    caption,
    Chart(`Lift by ${title}`, [bars], { x, y: { tickformat: "+.0%" }, height: 220, bargap: 0.3 }),
  );
}

const LIFT_COLUMNS = [
  ["Posts", (row) => formatCount(row.efforts)],
  ["Lift", (row) => Badge(formatRatio(row.lift), row.clear !== false && (row.lift > 1 ? "positive" : "negative"))],
  ["95% interval", formatBounds],
  ["Correlation", (row) => formatFixed(row.correlation), "number.optional"],
];

function WordingCard(rows) {
  const table = h(Table, { label: "Wording", columns: [["The post", formatChoice, "text"], ...LIFT_COLUMNS], rows });
  return rows.length > 0 && Card("Wording", "Against posts without it. Grey may be chance.", table);
}

function PhraseCard(title, rows, testedCount, pageParameter) {
  const columns = [["Phrase", (row) => h("bdi", row.phrase), "text"], ...LIFT_COLUMNS];
  return Card(
    title,
    `Of ${formatCount(testedCount)} phrases tested, with false discoveries held to 5%.`,
    rows.length ? h(Table, { label: title, columns, rows, pageParameter, pageSize: 8 }) : h("p", "None stands out."),
  );
}

function RecipeCard(title, caption, { levels, lift, chance_of_top: topProbability, phrases }) {
  const choices = Object.entries(levels).filter(([, level]) => level !== "no");
  return Card(
    title,
    caption,
    h(
      "div.row",
      choices.map(([feature, level]) => Badge(`${formatName(feature)}: ${level}`)),
      phrases.map((phrase) => Badge(`phrase: ${phrase}`)),
    ),
    Tiles(
      ["Lift", formatRatio(lift), "over the average post"],
      ["Chance", formatPercent(topProbability), "of the brand's top tenth"],
    ),
  );
}
