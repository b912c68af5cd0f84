// Plotly charts in the page's colours.

import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { h } from "lib/components";

const SERIES_COLORS = ["blue", "orange", "green", "violet", "red", "teal", "pink", "olive", "brown", "text"];
const SERIES_DASHES = ["solid", "dash", "dot", "dashdot"];

export const SERIES_COLOR_COUNT = SERIES_COLORS.length;
export const getColor = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
export const getSeriesColor = (index) => getColor(SERIES_COLORS[index % SERIES_COLOR_COUNT]);
export const getSeriesDash = (index) => SERIES_DASHES[Math.floor(index / SERIES_COLOR_COUNT) % SERIES_DASHES.length];
export const getColumn = (rows, field) => rows.map((row) => row[field]);

export function getTranslucentColor(name, opacity) {
  const hex = getColor(name);
  return `rgba(${[1, 3, 5].map((index) => parseInt(hex.slice(index, index + 2), 16))},${opacity})`;
}

/** Plotly interprets some tags in labels, and `%{…}` in hover texts, so users' text must be escaped. */
export const escapeLabel = (text) => text.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);

/** Return a chart of `traces`. `label` describes it to screen readers; `x` and `y` configure the axes. */
export function Chart(label, traces, { x = {}, y = {}, height = 280, ...layout } = {}) {
  const buildAxis = ({ title, ...options }) => ({
    title: { text: title, standoff: 10 },
    gridcolor: getColor("border"),
    zerolinecolor: getColor("grey"),
    automargin: true,
    fixedrange: true,
    ...options,
  });
  const figure = {
    data: traces,
    layout: {
      height,
      margin: { l: 10, r: 14, t: 8, b: 10 },
      font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: getColor("muted") },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
      xaxis: buildAxis({ showgrid: false, zeroline: false, ...x }),
      yaxis: buildAxis(y),
      ...layout,
    },
    config: { displayModeBar: false, responsive: true },
  };
  return h(PlotlyFigure, { label, height, json: JSON.stringify(figure) });
}

/** The figure is passed as JSON, so that Plotly redraws only when it has changed. */
function PlotlyFigure({ label, height, json }) {
  const container = useRef();
  useLayoutEffect(() => {
    Plotly.react(container.current, JSON.parse(json)).then(setViewBoxes);
  }, [json]);
  useEffect(() => {
    const element = container.current;
    element.on("plotly_afterplot", () => setViewBoxes(element));
    return () => Plotly.purge(element);
  }, []);
  return h(
    "div.chart",
    { role: "img", "aria-label": label },
    h("div", { ref: container, style: { height: `${height}px` } }),
  );
}

/** Plotly cannot redraw while the page prints, so the print style sheet scales its SVG, which takes a view box. */
function setViewBoxes(element) {
  for (const svg of element.querySelectorAll(".main-svg")) {
    svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
  }
}

export const buildLine = (name, x, y, color, style = {}) => ({
  name,
  x,
  y,
  mode: "lines+markers",
  line: { color, width: 2, ...style },
});

export const buildReferenceLine = (x, y) => ({
  ...buildLine("", x, y, getColor("grey"), { dash: "dot", width: 1.5 }),
  mode: "lines",
  showlegend: false,
  hoverinfo: "skip",
});

export const buildBand = (name, x, lows, highs, opacity) => ({
  name,
  x: [...x, ...x.toReversed()],
  y: [...highs, ...lows.toReversed()],
  mode: "none",
  fill: "toself",
  fillcolor: getTranslucentColor("blue", opacity),
  hoverinfo: "skip",
});

export const buildErrorBars = (values, lows, highs, color) => ({
  array: highs.map((high, index) => high - values[index]),
  arrayminus: lows.map((low, index) => values[index] - low),
  color,
  thickness: 1.3,
  width: 0,
});
