// Shared components. Preact renders strings as text nodes only, so users' text cannot become markup.

import { createContext, createElement } from "preact";
import { useContext } from "preact/hooks";
import { downloadCsv } from "lib/csv";
import { formatCount } from "lib/format";
import { buildChangedUrl, getRoute, navigate, setParameters } from "lib/router";

const DEFAULT_PAGE_SIZE = 12;
const MAX_PRINTED_ROWS = 1000;

/** True while the page is being printed. */
export const PrintContext = createContext(false);

/** Create an element from a component or "tag.class", then optional properties, then children. */
export function h(type, ...children) {
  const hasProperties = Object.getPrototypeOf(children[0] ?? 0) === Object.prototype && !isElement(children[0]);
  const properties = hasProperties ? children.shift() : {};
  if (typeof type !== "string") return createElement(type, properties, ...children);
  const [tag, ...classes] = type.split(".");
  return createElement(tag, { class: classes.join(" ") || undefined, ...properties }, ...children);
}

const isElement = (value) => "props" in value && "type" in value;

export const Caption = (...text) => h("p.caption", ...text);
export const Card = (title, caption, ...body) =>
  h("section.card", h("div", h("h2", title), caption && Caption(caption)), ...body);
export const Columns = (...cards) => h("div.columns", ...cards);
export const Badge = (text, variant) => h(variant ? `span.badge.${variant}` : "span.badge", text);
export const Paragraphs = (lines) => [lines].flat().map((line) => h("p", line));
export const EmptyState = (lines) => h("section.card.empty", Paragraphs(lines));
export const Warnings = (lines) => lines.length > 0 && h("div.warning", { role: "note" }, Paragraphs(lines));
export const Field = (label, control) => h("label", h("span", label), control);

/** Each of `tiles` is [name, value, note], or false. */
export const Tiles = (...tiles) =>
  h(
    "div.tiles",
    tiles
      .filter(Boolean)
      .map(([name, value, note]) => h("div.tile", Caption(name), h("strong", value), note && Caption(note))),
  );

/** `terms` maps each term to its definition. */
export const Glossary = (terms) =>
  Card(
    "Terms",
    null,
    h(
      "dl",
      Object.entries(terms).map(([term, definition]) => h("div", h("dt", term), h("dd", definition))),
    ),
  );

/** Render the `data` of a query with `render`, beside its `error`, or a placeholder while it loads. */
export const QueryResult = ({ data, error }, render) => [
  error && h("p.error", { role: "alert" }, error.message),
  data !== undefined ? render(data) : !error && h("p.caption.loading", "Loading…"),
];

/** Toggle buttons for the URL parameter `name`. `options` are [value, label]; `reset` is merged into a change. */
export const Toggle = (label, name, options, selected, reset = {}) =>
  h(
    "div.toggle",
    { role: "group", "aria-label": label },
    options.map(([value, text]) =>
      h(
        "button",
        {
          key: value,
          type: "button",
          "aria-pressed": String(value) === String(selected),
          onClick: () => setParameters({ ...reset, [name]: value }),
        },
        text,
      ),
    ),
  );

/** A drop-down list for the URL parameter `name`. */
export const Select = (label, name, options, selected, reset = {}) =>
  Field(
    label,
    h(
      "select",
      {
        name,
        value: String(selected ?? ""),
        onChange: (event) => setParameters({ ...reset, [name]: event.target.value }),
      },
      options.map(([value, text]) => h("option", { value }, text)),
    ),
  );

/** An input, or another `tag`, for the URL parameter `name`. */
export function Input(label, name, { tag = "input", defaultValue = "", reset = {}, ...attributes } = {}) {
  const value = getRoute().parameters[name] ?? defaultValue;
  const onInput = (event) => setParameters({ ...reset, [name]: event.target.value }, { replace: true });
  return Field(label, h(tag, { name, value, onInput, autocomplete: "off", dir: "auto", ...attributes }));
}

/** A button that downloads `getRows()`, which must not be empty. */
export const CsvButton = (fileName, getRows, label = "Download CSV") =>
  h("button.download", { type: "button", onClick: () => downloadCsv(fileName, getRows()) }, label);

/** Return the page of `rows` that the URL parameter `pageParameter` selects, with its index and the page count. */
export function selectPage(rows, pageParameter, pageSize) {
  const pageCount = Math.max(Math.ceil(rows.length / pageSize), 1);
  const pageIndex = Math.min(Math.max(parseInt(getRoute().parameters[pageParameter]) || 1, 1), pageCount) - 1;
  return { pageIndex, pageCount, pageRows: rows.slice(pageIndex * pageSize, (pageIndex + 1) * pageSize) };
}

/**
 * A table of `rows`. Each of `columns` is [heading, row => content, classes], with the class "number" by default.
 *
 * With `pageParameter` it is paginated, except in print. With `getSelection`, which gives the URL parameters that
 * select a row, the first cell is a link.
 */
export function Table({ label, columns, rows, pageParameter, pageSize = DEFAULT_PAGE_SIZE, getSelection, isSelected }) {
  const isPrinting = useContext(PrintContext);
  const size = isPrinting || !pageParameter ? MAX_PRINTED_ROWS : pageSize;
  const { pageIndex, pageCount, pageRows } = selectPage(rows, isPrinting ? null : pageParameter, size);

  function renderRow(row, index) {
    const selection = getSelection?.(row);
    const href = selection && buildChangedUrl(selection);
    const cells = columns.map(([, renderCell, classes = "number"], column) => {
      const isLink = href && column === 0;
      const link = isLink && { href, "aria-current": isSelected?.(row) ? "true" : undefined };
      return h(`td.${classes}`, isLink ? h("a", link, renderCell(row)) : renderCell(row));
    });
    const onClick = (event) => event.target.closest("a") || navigate(href);
    return h(
      "tr",
      selection ? { key: JSON.stringify(selection), class: "selectable", onClick } : { key: index },
      cells,
    );
  }

  const renderPageButton = (text, index) => {
    const isDisabled = index < 0 || index >= pageCount; // `disabled` would drop the keyboard focus
    const onClick = () => isDisabled || setParameters({ [pageParameter]: index + 1 });
    return h("button", { type: "button", "aria-disabled": isDisabled, onClick }, text);
  };
  const headings = columns.map(([heading, , classes = "number"]) => h(`th.${classes}`, { scope: "col" }, heading));
  const firstIndex = pageIndex * size;
  return h(
    "div.stack",
    h(
      "div.scroll",
      { role: "region", "aria-label": label, tabindex: getSelection ? undefined : 0 },
      h("table", h("thead", h("tr", headings)), h("tbody", pageRows.map(renderRow))),
    ),
    pageCount > 1 &&
      h(
        "div.row",
        Caption(
          `${formatCount(firstIndex + 1)}–${formatCount(firstIndex + pageRows.length)} of ${formatCount(rows.length)}`,
        ),
        h("div.row.end", renderPageButton("Previous", pageIndex - 1), renderPageButton("Next", pageIndex + 1)),
      ),
  );
}

/** Scroll `element` into view if the layout has put it below the visible area, as on a phone. */
export function revealElement(element) {
  const { top } = element.getBoundingClientRect();
  if (top > innerHeight * 0.6) element.scrollIntoView();
}
