// Numbers and times as text. An absent value is a dash.

const allowNull =
  (format) =>
  (value, ...options) =>
    value == null ? "–" : format(value, ...options);
const DURATION_UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
];

export const formatCount = allowNull((value) => Math.round(value).toLocaleString("en-US"));
// Rounding twice turns "-0.0" into "0.0".
export const formatFixed = allowNull((value, digits = 2) => Number(value.toFixed(digits)).toFixed(digits));
export const formatSignificant = allowNull((value, digits = 3) =>
  Math.abs(value) >= 10 ** (digits - 1) ? formatCount(value) : value.toPrecision(digits),
);
export const formatPercent = allowNull((share, digits = 0) => `${formatFixed(100 * share, digits)}%`);
export const formatRatio = allowNull((ratio) => `×${formatFixed(ratio)}`);
export const formatDate = allowNull((time) => new Date(time).toISOString().slice(0, 10));
export const formatTime = allowNull((time) => `${new Date(time).toISOString().slice(0, 16).replace("T", " ")} UTC`);
export const formatPValue = allowNull((p) => (p < 0.001 ? "p < 0.001" : `p = ${p.toFixed(3)}`));
export const formatName = (name) => name.replaceAll("_", " ");
export const formatQuantity = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

export const formatDuration = allowNull((seconds) => {
  const [unit, length] = DURATION_UNITS.find(([, unitLength]) => seconds >= unitLength) ?? ["s", 1];
  return `${Number((seconds / length).toFixed(1))} ${unit}`;
});
export const formatAge = (seconds) => (seconds ? formatDuration(seconds) : "launch");

/** Format the 90% interval of one horizon of a forecast message. */
export const formatInterval = ({ quantiles }) => `${formatCount(quantiles["0.05"])}–${formatCount(quantiles["0.95"])}`;

/** Return the fewest significant digits, from 3 on, at which the distinct `values` print differently. */
export function findDistinguishingDigits(values) {
  const distinctValues = [...new Set(values.filter((value) => value != null))];
  let digits = 3;
  while (new Set(distinctValues.map((value) => value.toPrecision(digits))).size < distinctValues.length) digits++;
  return digits;
}
