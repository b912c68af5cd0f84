// The list of posts, with filters, beside the selected post.

import { useContext, useMemo, useRef } from "preact/hooks";
import {
  Badge,
  Caption,
  Card,
  CsvButton,
  h,
  Input,
  QueryResult,
  Select,
  selectPage,
  Table,
  Toggle,
} from "lib/components";
import { formatCount, formatDuration, formatRatio } from "lib/format";
import { HealthContext, useLiveQuery, useQuery } from "lib/queries";
import { filterByWords } from "lib/search";
import { BrandSelect, DateInputs, getTimeRange } from "views/filters";
import { describeEffort, getEffortTitle, PostDetail } from "views/post_detail";

const PAGE_SIZE = 10;
const MAX_LISTED_EFFORTS = 50_000;
const REFRESH_INTERVAL_MS = 2000;
const STATUS_OPTIONS = [
  ["live", "Live"],
  ["all", "All"],
];
const ORDER_OPTIONS = [
  ["times_usual", "Times usual"],
  ["observed", "Feedback"],
  ["ts", "Newest first"],
];
const FIRST_PAGE = { page: null };

export function PostsView(parameters) {
  const overview = useLiveQuery("overview", {}, 10_000);
  const isWorker = useContext(HealthContext).mode === "live";
  return QueryResult(overview, (data) =>
    h(PostList, {
      ...parameters,
      overview: data,
      status: parameters.status ?? (isWorker || data.live ? "live" : "all"),
    }),
  );
}

function PostList({ overview, status, brand, from, to, search = "", order, post, ...parameters }) {
  order ??= status === "live" ? "times_usual" : "ts";
  const filters = { live: status === "live", brand_id: brand, ...getTimeRange(from, to), top: MAX_LISTED_EFFORTS };
  const listing = useLiveQuery("efforts", filters, REFRESH_INTERVAL_MS);
  const [listRef, efforts] = useStableWhileInUse(listing.data, JSON.stringify([filters, search, order]));
  const matches = useMemo(
    () => filterByWords(efforts ?? [], search, getSearchText).toSorted((a, b) => (b[order] ?? -1) - (a[order] ?? -1)),
    [efforts, search, order],
  );
  const getCurrentRow = useCurrentRows(selectPage(matches, "page", PAGE_SIZE).pageRows);
  const defaultId = useDefaultSelection(matches);
  const effortId = post ?? defaultId;

  const renderTable = () =>
    matches.length
      ? h(Table, {
          label: "Posts",
          columns: buildColumns(overview.horizons.at(-1), getCurrentRow),
          rows: matches,
          pageParameter: "page",
          pageSize: PAGE_SIZE,
          getSelection: (effort) => ({ post: effort.effort_id, age: null }),
          isSelected: (effort) => effort.effort_id === effortId,
        })
      : Caption(search || brand || from || to ? "No post matches." : "No posts to show.");
  return h(
    "div.columns.top",
    Card(
      "Posts",
      "Times usual compares a post's forecast, or its final count, with its brand's usual count.",
      h(
        "div.row",
        BrandSelect(overview, brand, FIRST_PAGE),
        DateInputs(FIRST_PAGE),
        Select("Order", "order", ORDER_OPTIONS, order, FIRST_PAGE),
      ),
      h(
        "div.row.bottom",
        Toggle("Posts to list", "status", STATUS_OPTIONS, status, FIRST_PAGE),
        Input("Search text, brand or id", "search", { type: "search", reset: FIRST_PAGE }),
        matches.length > 0 && CsvButton("posts.csv", () => matches.map(getCurrentRow).map(toCsvRow)),
      ),
      efforts?.length === MAX_LISTED_EFFORTS &&
        Caption(
          `Only the newest ${formatCount(MAX_LISTED_EFFORTS)} posts are listed: filter by brand or date for others.`,
        ),
      h("div.stack.post-list", { ref: listRef }, QueryResult(listing, renderTable)),
    ),
    effortId !== undefined && h(PostDetail, { ...parameters, effortId, isExplicit: post !== undefined, overview }),
  );
}

const getSearchText = (effort) => [effort.text, effort.brand_id, effort.effort_id].join(" ");

/** Return a ref for the list, and `rows`, which ignore refreshes while the pointer or the keyboard is in the list. */
function useStableWhileInUse(rows, key) {
  const [list, shown] = [useRef(), useRef({})];
  const isInUse = list.current?.querySelector("tbody:hover, tbody :focus-visible");
  if (!isInUse || shown.current.key !== key || !shown.current.rows) shown.current = { key, rows };
  return [list, shown.current.rows];
}

/** Return a function that gives a row's latest figures. A worker refreshes one page more often than the whole list. */
function useCurrentRows(pageRows) {
  const effortIds = pageRows.map((effort) => effort.effort_id).sort();
  const isPolled = useContext(HealthContext).mode === "live" && effortIds.length > 0;
  const { data = [] } = useQuery(isPolled && "efforts", { effort_ids: effortIds }, { intervalMs: REFRESH_INTERVAL_MS });
  const currentRows = new Map(data.map((effort) => [effort.effort_id, effort]));
  return (effort) => currentRows.get(effort.effort_id) ?? effort;
}

/** Return the first of `efforts`, and keep to it while it is listed, so that a new ranking does not switch the post. */
function useDefaultSelection(efforts) {
  const selectedId = useRef();
  if (!efforts.some((effort) => effort.effort_id === selectedId.current)) selectedId.current = efforts[0]?.effort_id;
  return selectedId.current;
}

function buildColumns(lastHorizonS, getCurrentRow) {
  const columns = [
    [
      "Post",
      (effort) => [h("p.title", { dir: "auto" }, getEffortTitle(effort)), Caption(describeEffort(effort))],
      "wide",
    ],
    ["Feedback", (effort) => formatCount(effort.observed)],
    [`By ${formatDuration(lastHorizonS)}`, (effort) => formatCount(effort.estimate), "number.optional"],
    ["Times usual", (effort) => (effort.incomplete ? Badge("incomplete") : TimesUsualBadge(effort))],
  ];
  return columns.map(([heading, renderCell, classes]) => [heading, (row) => renderCell(getCurrentRow(row)), classes]);
}

const TimesUsualBadge = ({ times_usual: ratio, breakout }) =>
  Badge(formatRatio(ratio), breakout ? "alert" : ratio >= 1.2 && "positive");

const toCsvRow = ({ effort_id, brand_id, ts, ...fields }) => ({
  effort_id,
  brand_id,
  launched_utc: new Date(ts).toISOString().slice(0, 19).replace("T", " "),
  ...fields,
});
