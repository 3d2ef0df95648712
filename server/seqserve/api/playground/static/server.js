// What the server says of itself.

import { byId, counted, hint, make, say } from "./dom.js";
/** @import { Status } from "./types.js" */

const CRASHES_SHOWN = 5;

/** @param {string} state @param {string} tone @param {string} banner */
export function showState(state, tone = "", banner = "") {
  say(byId("state"), state);
  byId("state").className = `state ${tone}`;
  say(byId("banner"), banner);
  Object.assign(byId("banner"), { className: `notice ${tone}`, hidden: !banner });
}

/** @param {Status} status */
export function showServer({ source, dtype, workers, callers, crashes }) {
  say(byId("model"), source ? `${source} · ${dtype}` : "");
  byId("workers").replaceChildren(
    ...workers.map(({ stage, device, state, restarts }) =>
      make(
        "li",
        {},
        make("span", {}, stage),
        hint(restarts ? `${device} · ${counted(restarts, "restart")}` : device),
        make("span", { class: `state ${state === "starting" ? "" : "good"}` }, state),
      ),
    ),
  );
  byId("callers").replaceChildren(
    ...callers.map(({ caller, instances }) =>
      make("li", {}, caller, hint(counted(instances, "instance"))),
    ),
  );
  byId("crashes").replaceChildren(
    ...crashes
      .slice(-CRASHES_SHOWN)
      .reverse()
      .map(({ time, stage, reason, cause }) =>
        make(
          "li",
          {},
          `${stage}: ${reason.replaceAll("_", " ")} (${cause})`,
          hint(new Date(time).toLocaleString()),
        ),
      ),
  );
}
