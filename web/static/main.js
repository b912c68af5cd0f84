// The page: navigation, connection status and the current view.

import { render } from "preact";
import { h, PrintContext, QueryResult } from "lib/components";
import { formatTime } from "lib/format";
import { HealthContext, useQuery } from "lib/queries";
import { IS_REPORT } from "lib/report_source";
import { addRouteListener, getLastUrl, getRoute, navigate } from "lib/router";
import { AccuracyView } from "views/accuracy";
import { AdviceView } from "views/advice";
import { AudiencesView } from "views/audiences";
import { DraftView } from "views/draft";
import { HealthView } from "views/health";
import { NetworksView } from "views/networks";
import { PostsView } from "views/posts";
import { TotalsView } from "views/totals";
import { ValidationView } from "views/validation";

const VIEWS = new Map([
  ["posts", ["Posts", PostsView]],
  ["totals", ["Totals", TotalsView]],
  ["draft", ["Draft", DraftView]],
  ["advice", ["Advice", AdviceView]],
  ["accuracy", ["Accuracy", AccuracyView]],
  ["networks", ["Networks", NetworksView]],
  ["validation", ["Validation", ValidationView]],
  ["audiences", ["Audiences", AudiencesView]],
  ["health", ["Health", HealthView]],
]);
// The short timeout exposes a paused worker, which accepts connections but never responds.
const HEALTH_POLLING = { intervalMs: 2000, timeoutMs: 5000, backoffFactor: 0 };

function App() {
  const health = useQuery("health", {}, HEALTH_POLLING);
  const { view, parameters } = getRoute();
  const [title, View] = VIEWS.get(view) ?? [];
  if (health.data && !View) queueMicrotask(() => navigate(`#${getDefaultView(health.data)}`, { replace: true }));
  document.title = title ? `${title} · Ripplecast` : "Ripplecast";
  const links = [...VIEWS].map(([name, [text]]) =>
    h("a", { href: getLastUrl(name), "aria-current": name === view ? "page" : undefined }, text),
  );
  const renderView = (value) => View && h(HealthContext.Provider, { value }, h(View, parameters));
  return [
    h("header", Logo(), h("nav", { "aria-label": "Views" }, links), Status(health)),
    h("main.stack", h("h1", title ?? "Ripplecast"), QueryResult(health, renderView)),
  ];
}

const getDefaultView = ({ streams }) => (!streams.feedback?.events && streams.clicks?.events ? "networks" : "posts");

const Logo = () =>
  h(
    "span.logo",
    h(
      "svg",
      { viewBox: "0 0 24 24", "aria-hidden": "true" },
      h("circle", { cx: 5, cy: 19, r: 2.4, fill: "currentColor", stroke: "none" }),
      h("path", { d: "M4 11.5a8.5 8.5 0 0 1 8.5 8.5M4 4a16 16 0 0 1 16 16" }),
    ),
    "Ripplecast",
  );

function Status({ data, error }) {
  const watermark = data?.streams.feedback?.clock ?? data?.streams.clicks?.clock;
  const mode = error ? "Not responding" : !data ? "" : IS_REPORT ? "Report" : data.mode === "live" ? "Live" : "Replay";
  const text = [h("span", { role: "status" }, mode), watermark && ` · as of ${formatTime(watermark)}`];
  return h(error ? "span.status.error" : "span.status", text);
}

let isPrinting = false;
const renderApp = () => render(h(PrintContext.Provider, { value: isPrinting }, h(App)), document.getElementById("app"));

function setPrinting(value) {
  isPrinting = value;
  renderApp(); // synchronously, because the browser lays out the printed pages as soon as the listener returns
}

addRouteListener(renderApp);
addEventListener("beforeprint", () => setPrinting(true));
addEventListener("afterprint", () => setPrinting(false));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", renderApp); // charts hold resolved colours
renderApp();
