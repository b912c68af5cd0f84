// Search by words, ignoring case and accents.

// Letters with a stroke, and ligatures, have no Unicode decomposition.
const REPLACEMENTS = { ł: "l", ø: "o", đ: "d", ħ: "h", ı: "i", ß: "ss", æ: "ae", œ: "oe", ς: "σ" };
const REPLACED_LETTERS = new RegExp(`[${Object.keys(REPLACEMENTS).join("")}]`, "g");

export const normalizeText = (text) =>
  text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/\p{Mn}/gu, "")
    .replace(REPLACED_LETTERS, (letter) => REPLACEMENTS[letter]);

const normalizedTexts = new WeakMap();

/** Return the `rows` whose `getText(row)` contains every word of `search`, in any order. */
export function filterByWords(rows, search, getText) {
  const words = normalizeText(search).split(/\s+/).filter(Boolean);
  if (!words.length) return rows;
  return rows.filter((row) => {
    if (!normalizedTexts.has(row)) normalizedTexts.set(row, normalizeText(getText(row)));
    return words.every((word) => normalizedTexts.get(row).includes(word));
  });
}
