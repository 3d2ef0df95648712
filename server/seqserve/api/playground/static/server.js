// What the server says of itself: its state, models, workers and crashes.

import { choose } from "./connection.js";
import { byId, counted, hint, make, say } from "./dom.js";
import { state, watch } from "./state.js";

const CRASHES_SHOWN = 5;
const picker = byId("models", HTMLSelectElement);
const isOpen = () => state.connection === "open";

/** @returns {string[]} A word, its tone and a banner. */
function condition() {
  const { connection, trouble, start, status, model, name } = state;
  if (connection === "lost")
    return ["No connection", "error", `${trouble} This page keeps trying.`];
  if (connection !== "open" || !status)
    return [connection === "connecting" ? "Connecting…" : "Locked"];
  if (!start?.is_ready) {
    return status.engine
      ? ["Not ready", "", "The server is stopping, or a worker cannot start. Its log says which."]
      : ["Loading", "", "The model is loading. A first download can take some minutes."];
  }
  if (status.name !== name) return ["Loading"];
  if (status.state === "failed")
    return ["Failed", "error", `The model cannot be loaded. ${status.error}`];
  if (status.state === "ready") return ["Ready", "good"];
  return [model && status.state === "unloaded" ? "Unloaded until you run it" : "Loading"];
}

watch(
  () => [condition().join()],
  () => {
    const [word, tone = "", banner = ""] = condition();
    Object.assign(byId("state"), { textContent: word, className: `state ${tone}` });
    say(byId("banner"), banner);
    Object.assign(byId("banner"), { className: `notice ${tone}`, hidden: !banner });
  },
);

const models = () => (state.status?.models ?? []).map((one) => [one.name, isOpen() && one.state]);

watch(
  () => [models().join(), state.name, state.model],
  () => {
    picker.replaceChildren(
      ...models().map(([name, own]) => {
        const text = own ? `${name} (${own === "ready" ? "loaded" : own})` : `${name}`;
        return new Option(text, `${name}`, false, name === state.name);
      }),
    );
    picker.hidden = models().length < 2;
    say(byId("model"), state.model?.source ? `${state.model.source} · ${state.model.dtype}` : "");
  },
);
picker.addEventListener("change", () => choose(picker.value));

// Only the default model has an example. It translates poorly, and has a translator beside it.
const target = byId("target_language", HTMLSelectElement);
target.addEventListener("change", () => {
  const hasTranslator = models().some(([name]) => name === "translate");
  if (target.value && state.model?.example && hasTranslator) choose("translate");
});

/**
 * @template T
 * @param {string} id
 * @param {() => T[] | undefined} items As plain values, so that an equal list is left alone.
 * @param {(item: T) => (Node | string)[]} row
 */
function list(id, items, row) {
  watch(
    () => [JSON.stringify(items())],
    () => byId(id).replaceChildren(...(items() ?? []).map((item) => make("li", {}, ...row(item)))),
  );
}

list(
  "workers",
  () =>
    state.status?.workers.map(({ stage, device, pid, restarts, state: own }) => {
      const about = [device, pid && `pid ${pid}`, restarts && counted(restarts, "restart")];
      return [stage, about.filter(Boolean).join(" · "), isOpen() ? own : "unknown"];
    }),
  ([stage, about, own]) => {
    const tone = own === "unknown" ? "unknown" : own === "starting" ? "" : "good";
    return [make("span", {}, stage), hint(about), make("span", { class: `state ${tone}` }, own)];
  },
);
list(
  "callers",
  () =>
    isOpen()
      ? state.status?.callers.map((one) => [one.caller, counted(one.instances, "instance")])
      : [["Unknown", ""]],
  ([caller, instances]) => [caller, hint(instances)],
);
list(
  "crashes",
  () => state.status?.crashes.slice(-CRASHES_SHOWN).reverse(),
  ({ time, stage, reason, cause }) => [
    `${stage}: ${reason.replaceAll("_", " ")} (${cause})`,
    hint(new Date(time).toLocaleString()),
  ],
);
