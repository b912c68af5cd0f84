// All view state lives in the URL's fragment, as #view?name=value, so that links, reload and Back restore it.

const listeners = new Set();
const lastUrlByView = new Map();

/** Return the current `view` and its `parameters`, as strings by name. */
export function getRoute() {
  const [view, query] = location.hash.slice(1).split(/\?(.*)/s);
  return { view, parameters: Object.fromEntries(new URLSearchParams(query)) };
}

/** Return the URL of `view` with `parameters`. Empty parameters are omitted. */
export function buildUrl(view, parameters) {
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => (value ?? "") !== "")));
  return `#${view}${query && `?${query}`}`;
}

/** Return the URL that `view` last had in this tab, so that leaving it loses no filter or draft. */
export const getLastUrl = (view) => lastUrlByView.get(view) ?? `#${view}`;

/** Show `url`. With `replace` it overwrites the current history entry, as typing should. */
export function navigate(url, { replace = false } = {}) {
  if (url !== location.hash) location[replace ? "replace" : "assign"](url);
  notifyListeners();
}

/** Merge `changes` into the current view's parameters. */
export function setParameters(changes, options) {
  const { view, parameters } = getRoute();
  navigate(buildUrl(view, { ...parameters, ...changes }), options);
}

/** Return the current URL with `changes` merged into its parameters. */
export function buildChangedUrl(changes) {
  const { view, parameters } = getRoute();
  return buildUrl(view, { ...parameters, ...changes });
}

export const addRouteListener = (listener) => listeners.add(listener);

function notifyListeners() {
  lastUrlByView.set(getRoute().view, location.hash);
  for (const listener of listeners) listener();
}

addEventListener("hashchange", notifyListeners);
notifyListeners();
