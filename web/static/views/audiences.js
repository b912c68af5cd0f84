// Whom to target in each ad set, how well that worked in a backtest, and one user's scores.

import { buildLine, Chart, getSeriesColor } from "lib/charts";
import { Caption, Card, EmptyState, h, Input, QueryResult, Select, Table, Tiles, Toggle } from "lib/components";
import { formatCount, formatDate, formatRatio, formatSignificant } from "lib/format";
import { buildApiUrl, useQuery } from "lib/queries";
import { IS_REPORT } from "lib/report_source";
import { buildChangedUrl } from "lib/router";
import { sortNames } from "views/filters";
import { useLatestFit } from "views/network_fit";

const SIZES = [100, 1000, 10_000, 100_000];
const MAX_SHOWN_USERS = 1000;
const POPULATION_OPTIONS = [
  ["all", "All users"],
  ["prospects", "Prospects"],
];
const FIRST_PAGE = { page: null };

export function AudiencesView({ set, size = SIZES[0], population = "all", ...parameters }) {
  const hasAudiences = (utility) => utility?.ranker?.ad_sets.length > 0;
  return useLatestFit(hasAudiences, (utility, warnings) => {
    const adSets = sortNames(utility.ranker.ad_sets);
    const audience = { category: set ?? adSets[0], top: Number(size), prospects: population === "prospects" };
    return [
      warnings,
      h(
        "div.row.controls",
        !IS_REPORT && [
          Select(
            "Ad set",
            "set",
            adSets.map((name) => [name, name]),
            audience.category,
            FIRST_PAGE,
          ),
          Select(
            "Size",
            "size",
            SIZES.map((count) => [count, `${formatCount(count)} users`]),
            size,
            FIRST_PAGE,
          ),
        ],
        Toggle("Population", "population", POPULATION_OPTIONS, population, FIRST_PAGE),
        Caption("Prospects have never clicked in the ad set."),
      ),
      h(
        "div.columns.top",
        IS_REPORT
          ? EmptyState([
              "A report names no user. To list audiences, serve its state:",
              h("code", "ripplecast serve --state out/state"),
            ])
          : h(AudienceCard, { audience }),
        h(
          "div.stack",
          BacktestCard(utility.backtest, population),
          !IS_REPORT && h(UserCard, parameters),
          BotsCard(utility.bots),
        ),
      ),
    ];
  });
}

/** A link to the CSV file of the `audience` route with `parameters`; nothing in a report. */
export const AudienceLink = (parameters, label) =>
  !IS_REPORT &&
  h(
    "a.download",
    { href: `${buildApiUrl("audience")}?${new URLSearchParams({ ...parameters, format: "csv" })}` },
    label,
  );

function AudienceCard({ audience }) {
  const users = useQuery("audience", { ...audience, top: Math.min(audience.top, MAX_SHOWN_USERS) });
  const columns = [
    ["Rank", (row) => formatCount(row.rank), "date"],
    ["User", (row) => h("a", { href: buildChangedUrl({ user: row.user_id }) }, row.user_id), "text"],
    ["Expected clicks", (row) => formatSignificant(row.score)],
    ["Lift", (row) => formatRatio(row.lift)],
  ];
  const renderUsers = (rows) => [
    rows.length
      ? h(Table, { label: "Audience", columns, rows, pageParameter: "page", pageSize: 15 })
      : Caption("No user qualifies."),
    h(
      "div.row",
      rows.length === MAX_SHOWN_USERS &&
        audience.top > MAX_SHOWN_USERS &&
        Caption("The download has the users beyond these."),
      AudienceLink(audience, "Download CSV"),
    ),
  ];
  return Card(
    audience.category,
    "Users by their expected clicks in the next period. Lift compares them with the average user.",
    QueryResult(users, renderUsers),
  );
}

function BacktestCard(backtest, population) {
  const result = backtest?.populations[population];
  if (!result) return Card("Backtest", "The log is too short for one, or nobody in this population clicked.");
  const traces = Object.entries(result.methods).map(([name, { reach }], index) => ({
    ...buildLine(name, result.sizes, reach, getSeriesColor(index), { width: index ? 1.5 : 3 }),
    mode: "lines",
  }));
  const axes = {
    x: { title: "Audience size", type: "log", dtick: 1 },
    y: { title: "Clickers reached", tickformat: ".0%", rangemode: "tozero" },
  };
  const columns = [
    ["Ranked by", ([name]) => name, "text"],
    ["Average precision", ([, method]) => formatSignificant(method.average_precision)],
  ];
  return Card(
    "Backtest",
    `Audiences made on ${formatDate(backtest.since)}, against who clicked until ${formatDate(backtest.until)}, over all ad sets.`,
    Chart("Share of clickers reached by audience size", traces, axes),
    h(Table, { label: "Backtest", columns, rows: Object.entries(result.methods) }),
  );
}

function UserCard({ user }) {
  const scores = useQuery(user && "scores", { user_ids: [user] }, { debounceMs: 300 });
  return Card(
    "Look up a user",
    null,
    Input("User id", "user", { type: "search", reset: { scores: null } }),
    user && QueryResult(scores, UserScores),
  );
}

function UserScores({ categories, users: [user] }) {
  if (user.status === "unknown") return h("p", "No visit or click of this user is stored.");
  if (user.status === "bot") return h("p", "This user is taken for a bot, and is left out of every audience.");
  const rows = categories.map((name, index) => ({ name, score: user.score[index], lift: user.lift[index] }));
  const columns = [
    ["Ad set", (row) => row.name, "text"],
    ["Expected clicks", (row) => formatSignificant(row.score)],
    ["Lift", (row) => formatRatio(row.lift)],
  ];
  rows.sort((a, b) => b.score - a.score);
  return h(Table, { label: "The user's scores", columns, rows, pageParameter: "scores", pageSize: 8 });
}

const BotsCard = (bots) =>
  bots?.users > 0 &&
  Card(
    "Bots",
    "Users with implausible click or visit rates are left out of fits and audiences.",
    Tiles(
      ["Users", formatCount(bots.users)],
      ["Their clicks", formatCount(bots.clicks)],
      ["Their visits", formatCount(bots.visits)],
    ),
  );
