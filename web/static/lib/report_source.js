// Serves queries from the documents that a saved report embeds.

const documents = new Map();
const SERVE_HINT = "`ripplecast serve` shows it";

export const IS_REPORT = document.getElementById("saved-overview") !== null;

/** Return the result that the route `name` would give for `parameters`, if the report holds it. */
export async function queryReport(name, parameters) {
  if (name === "timeline") return loadTimeline(parameters.effort_id);
  if (parameters.feedback_kind) name += `-${(await loadDocument("kinds")).result.indexOf(parameters.feedback_kind)}`;
  const { rows, results, result } = await loadDocument(name);
  if (rows) return rows.filter((row) => matchesFilters(row, parameters));
  if (!results) return result;
  const entry = results.find(([scope]) => JSON.stringify(scope) === JSON.stringify(parameters));
  if (!entry) throw new Error(`A report holds this only for the largest brands and categories; ${SERVE_HINT}.`);
  return entry[1];
}

function matchesFilters(row, { live, brand_id: brandId, since, until }) {
  const isInRange = !(row.ts < Date.parse(since)) && !(row.ts >= Date.parse(until));
  return isInRange && !(live && row.final) && (!brandId || row.brand_id === brandId);
}

async function loadTimeline(effortId) {
  const { result: blocks } = await loadDocument("timeline-blocks");
  const { rows: efforts } = await loadDocument("efforts");
  const index = efforts.findIndex((effort) => effort.effort_id === effortId);
  if (index < 0) throw new Error(`The report does not hold the post ${effortId}; ${SERVE_HINT}.`);
  const { rows: timelines } = await loadDocument(`timelines-${blocks[index]}`);
  const latest = (await loadDocument("live")).rows.find((forecast) => forecast.effort_id === effortId);
  const timeline = timelines.find((row) => row.effort_id === effortId);
  return { ...timeline, effort: efforts[index], latest, kinds: latest?.kinds };
}

/** Each document is gzipped JSON in Base64, decoded on first use. */
function loadDocument(name) {
  if (!documents.has(name)) {
    const base64 = document.getElementById(`saved-${name}`).text;
    const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
    documents.set(name, new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json());
  }
  return documents.get(name);
}
