// Controls that several views share.

import { Input, Select } from "lib/components";

const DAY_MS = 86_400_000;

/** A list of every brand, for the URL parameter `brand`. */
export const BrandSelect = ({ brands }, brand, reset) =>
  Select("Brand", "brand", [["", "All brands"], ...sortNames(brands).map((name) => [name, name])], brand, reset);

/** A list of all posts, each brand and each category, for the URL parameter `scope`. */
export function ScopeSelect(label, { brands, categories }, scope, reset) {
  const options = [
    ["", "All brands"],
    ...sortNames(brands).map((name) => [`brand_id:${name}`, name]),
    ...sortNames(categories).map((name) => [`category:${name}`, `Category: ${name}`]),
  ];
  return Select(label, "scope", options, scope, reset);
}

/** Convert a value of `ScopeSelect` to query parameters. */
export function parseScope(scope = "") {
  const [field, name] = scope.split(/:(.*)/s);
  return name ? { [field]: name } : {};
}

/** Inputs for the URL parameters `from` and `to`. */
export const DateInputs = (reset) => [
  Input("From (UTC)", "from", { type: "date", reset }),
  Input("To (UTC)", "to", { type: "date", reset }),
];

/** Convert the inclusive dates `from` and `to` to the half-open query parameters `since` and `until`. */
export function getTimeRange(from, to) {
  const parseDate = (date, dayOffset) => new Date(Date.parse(date) + dayOffset * DAY_MS).toJSON() ?? undefined;
  return { since: parseDate(from, 0), until: parseDate(to, 1) };
}

export const sortNames = (names) => names.toSorted(new Intl.Collator("en", { numeric: true }).compare);
