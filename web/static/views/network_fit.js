// What the views of the network fit share: loading it, and explaining a missing or outdated one.

import { useContext } from "preact/hooks";
import { EmptyState, QueryResult, Warnings } from "lib/components";
import { HealthContext, useLiveQuery } from "lib/queries";

const REFRESH_INTERVAL_MS = 15_000;
const NO_FIT_MESSAGE = "There is no fit yet. It needs page visits or ties, and ad clicks, from the same users.";

export const hasWeights = (utility) => Boolean(utility?.overall);

/** Pass the latest fit and its warnings to `renderFit` if it `isUsable`. Otherwise say why, above `renderIncomplete`. */
export function useLatestFit(isUsable, renderFit, renderIncomplete = () => null) {
  const { error } = useContext(HealthContext);
  return QueryResult(useLiveQuery("utility", {}, REFRESH_INTERVAL_MS), (utility) => {
    if (!isUsable(utility)) {
      const reasons = [error, ...(utility?.notes ?? [])].filter(Boolean);
      return [
        EmptyState(reasons.length ? ["There is no fit to show.", ...reasons] : NO_FIT_MESSAGE),
        utility && renderIncomplete(utility),
      ];
    }
    const staleWarning = error && `The latest fit failed, so this page shows an earlier one. ${error}`;
    return renderFit(utility, Warnings([staleWarning, ...utility.notes].filter(Boolean)));
  });
}

/** Return the networks' names by descending mean weight, which is also the order of their colours. */
export const rankNetworks = ({ overall: { networks } }) =>
  Object.keys(networks).sort((a, b) => networks[b].mean_weight - networks[a].mean_weight);

export const formatList = (items) => new Intl.ListFormat("en").format(items);
