// Loads query results into components, with polling and retries.

import { createContext } from "preact";
import { useContext, useEffect, useState } from "preact/hooks";
import { IS_REPORT, queryReport } from "lib/report_source";

const RETRY_DELAY_MS = 2000;
const DEFAULT_TIMEOUT_MS = 120_000;
const RETRYABLE_STATUSES = [429, 502, 503, 504];
// A poll waits this many times its own latency, which bounds the load that one page puts on a worker.
const BACKOFF_FACTOR = 20;
const MAX_BACKOFF_MS = 30_000;

/** The latest result of the `health` route. */
export const HealthContext = createContext();

/** Return the URL of the route `name`. It omits any password in the page's own URL, which `fetch` would reject. */
export const buildApiUrl = (name) => new URL(`api/${name}`, location.origin + location.pathname);

async function queryServer(name, parameters, signal) {
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(parameters) };
  let response, result;
  try {
    response = await fetch(buildApiUrl(name), { ...request, signal });
    result = response.ok ? await response.json() : await response.json().catch(() => ({}));
  } catch {
    throw Object.assign(new Error("The server does not respond. Retrying…"), { isRetryable: true });
  }
  if (response.ok) return result;
  const message = result.error ?? `The server returned status ${response.status}.`;
  throw Object.assign(new Error(message), { isRetryable: RETRYABLE_STATUSES.includes(response.status) });
}

/**
 * Return `{ data, error }` for the route `name`, or `{}` while it loads or if `name` is false.
 *
 * A result never outlives a change of `parameters`. The request starts after `debounceMs`, and is retried after a
 * transient failure. With `intervalMs` it repeats, backing off when the server is slow unless `backoffFactor` is 0.
 */
export function useQuery(name, parameters = {}, options = {}) {
  const { intervalMs, debounceMs = 0, timeoutMs = DEFAULT_TIMEOUT_MS, backoffFactor = BACKOFF_FACTOR } = options;
  const key = JSON.stringify([name, parameters]);
  const [state, setState] = useState({});
  useEffect(() => {
    if (!name) return;
    const controller = new AbortController();
    let timer, hasResult;
    const schedule = (delayMs) => (timer = setTimeout(sendRequest, delayMs));
    async function sendRequest() {
      if (document.hidden && hasResult) return schedule(RETRY_DELAY_MS);
      const startMs = performance.now();
      const signal = AbortSignal.any([controller.signal, AbortSignal.timeout(timeoutMs)]);
      const result = await (IS_REPORT ? queryReport : queryServer)(name, parameters, signal).then(
        (data) => ({ data }),
        (error) => ({ error }),
      );
      if (controller.signal.aborted) return;
      hasResult = true;
      const keepsData = (previous) => previous.key === key && result.error?.isRetryable;
      setState((previous) => ({ key, data: keepsData(previous) ? previous.data : undefined, ...result }));
      const backoffMs = Math.min(backoffFactor * (performance.now() - startMs), MAX_BACKOFF_MS);
      if (result.error?.isRetryable) schedule(RETRY_DELAY_MS);
      else if (intervalMs && !IS_REPORT) schedule(Math.max(intervalMs, backoffMs));
    }
    schedule(debounceMs);
    return () => {
      controller.abort();
      clearTimeout(timer);
    };
  }, [key, intervalMs]);
  return state.key === key ? state : {};
}

/** As `useQuery`, polling every `intervalMs` if the page is served by a worker. */
export function useLiveQuery(name, parameters, intervalMs) {
  return useQuery(name, parameters, { intervalMs: useContext(HealthContext).mode === "live" && intervalMs });
}
