// What the server says of itself: its state, models, workers and crashes.

import { byId, counted, hint, make, say } from "./dom.js";
import { state, watch } from "./state.js";

const CRASHES_SHOWN = 5;
/** @param {string} stage */
const stageName = (stage) => ({ generate: "Generator", annotate: "Annotator" })[stage] ?? stage;
const isOpen = () => state.connection === "open";

/** Returns the server's condition as a word, that word's tone, and a banner. @returns {string[]} */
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
  if (model && status.state === "unloaded") return ["Unloaded until you run it"];
  return ["Loading", "", "The model is loading. A first download can take some minutes."];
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

/**
 * Keeps a list of the page in step with some items.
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

/** @param {string} word */
function stateOf(word) {
  const tone = {
    unknown: "unknown",
    unloaded: "unknown",
    failed: "error",
    starting: "",
    loading: "",
  }[word];
  return make("span", { class: `state ${tone ?? "good"}` }, word);
}

const models = () => state.status?.models ?? [];
/** Returns what all the models have under one key. Some share their workers. @param {"workers" | "crashes"} key */
const ofAllModels = (key) => [
  ...new Map(
    models()
      .flatMap((model) => /** @type {any[]} */ (model[key]))
      .map((entry) => [JSON.stringify(entry), entry]),
  ).values(),
];

list(
  "model-list",
  () =>
    models().map(({ name, source, dtype, memory, error, state: word }) => {
      const about = [source, dtype, memory && `${Math.round(memory / 2 ** 20)} MiB`, error];
      return [name, about.filter(Boolean).join(" · "), isOpen() ? word : "unknown"];
    }),
  ([name, about, word]) => [make("span", {}, name), hint(about), stateOf(word)],
);
list(
  "workers",
  () =>
    ofAllModels("workers").map(({ stage, device, pid, restarts, state: word }) => {
      const about = [device, pid && `process ${pid}`, restarts && counted(restarts, "restart")];
      return [stageName(stage), about.filter(Boolean).join(" · "), isOpen() ? word : "unknown"];
    }),
  ([stage, about, word]) => [make("span", {}, stage), hint(about), stateOf(word)],
);
list(
  "callers",
  () =>
    isOpen()
      ? state.status?.callers.map(({ caller, instances }) => [caller, counted(instances, "text")])
      : [["Unknown", ""]],
  ([caller, texts]) => [caller, hint(texts)],
);
list(
  "crashes",
  () =>
    ofAllModels("crashes")
      .sort((a, b) => b.time.localeCompare(a.time))
      .slice(0, CRASHES_SHOWN),
  ({ time, stage, reason, cause }) => [
    `${stageName(stage)}: ${reason.replaceAll("_", " ")} (${cause})`,
    hint(new Date(time).toLocaleString()),
  ],
);
