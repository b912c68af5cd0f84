// A post's cumulative feedback with a forecast's intervals. Most feedback comes early, so the age axis is logarithmic.

import { buildBand, buildLine, Chart, getColor, getColumn } from "lib/charts";
import { formatAge, formatDuration, formatInterval } from "lib/format";

/** `forecast` is shaped like a forecast message, `horizons` are in seconds, and `curve` has `age_s` and `count`. */
export function FanChart(forecast, horizons, curve, height = 320) {
  const scaleAge = (ageS) => Math.log1p((4 * ageS) / horizons[0]);
  const futureHorizons = forecast?.horizons.filter((horizon) => horizon.horizon_s > forecast.age_s) ?? [];
  const traces = futureHorizons.length ? buildForecastTraces(forecast, futureHorizons, scaleAge) : [];
  if (curve) {
    traces.push({
      ...buildLine("Observed", curve.age_s.map(scaleAge), curve.count, getColor("text"), { shape: "hv" }),
      mode: "lines",
      text: curve.age_s.map(formatAge),
      hovertemplate: "%{y:,} by %{text}<extra></extra>",
    });
  }
  const ticks = [0, ...horizons];
  const range = [-0.1, scaleAge(horizons.at(-1)) + 0.15];
  return Chart("Cumulative feedback by age, with the forecast", traces, {
    x: { tickvals: ticks.map(scaleAge), ticktext: ticks.map(formatAge), range, showgrid: true },
    y: { title: "Feedback so far", rangemode: "tozero" },
    height,
  });
}

function buildForecastTraces(forecast, horizons, scaleAge) {
  const x = [forecast.age_s, ...getColumn(horizons, "horizon_s")].map(scaleAge);
  const getQuantiles = (level) => [forecast.observed, ...horizons.map((horizon) => horizon.quantiles[level])];
  const labels = horizons.map((horizon) => `by ${formatDuration(horizon.horizon_s)} (90%: ${formatInterval(horizon)})`);
  return [
    buildBand("90% range", x, getQuantiles("0.05"), getQuantiles("0.95"), 0.13),
    buildBand("50% range", x, getQuantiles("0.25"), getQuantiles("0.75"), 0.25),
    {
      ...buildLine("Forecast", x, [forecast.observed, ...getColumn(horizons, "estimate")], getColor("blue")),
      text: ["so far", ...labels],
      hovertemplate: "%{y:,.0f} %{text}<extra></extra>",
    },
  ];
}
