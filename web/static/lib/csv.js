// Downloads of the rows that a view shows.

// Spreadsheets skip leading blanks, accept full-width signs, and in some locales start a new cell at ";".
const FORMULA_START = /(^|[;\t\r\n])(\s*"?[=+\-@＝＋－＠])/g;
const BYTE_ORDER_MARK = "\ufeff"; // without it, Excel reads UTF-8 as the system's code page

const encodeCell = (value) =>
  typeof value === "string" ? `"${value.replace(FORMULA_START, "$1'$2").replaceAll('"', '""')}"` : (value ?? "");

/** Save `rows`, which are flat objects with the same keys, as the CSV file `fileName`. */
export function downloadCsv(fileName, rows) {
  const lines = [Object.keys(rows[0]), ...rows.map(Object.values)].map((cells) => cells.map(encodeCell).join(","));
  const url = URL.createObjectURL(new Blob([BYTE_ORDER_MARK, lines.join("\r\n"), "\r\n"], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href: url, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
