// Keeps asking the server how it is, with its key if it has one.

import { get, leavePrefixOf, refusalOf } from "./api.js";
import { byId } from "./dom.js";
import { state, update, watch } from "./state.js";
/** @import { Model, Start, Status } from "./types.js" */

const POLL_MS = 1500;
const field = byId("key", HTMLInputElement);
let polls = 0;

/** Asks the server about the chosen model. */
export async function poll() {
  const thisPoll = ++polls; // A reply to an earlier key or model says nothing of this one
  try {
    /** @type {Start} */
    const start = await get("playground/start.json");
    if (thisPoll !== polls) return;
    if (!state.name) leavePrefixOf(start.model);
    update({ start, name: start.model });
    if (start.needs_key && !state.key) {
      return update({ connection: state.connection === "refused" ? "refused" : "locked" });
    }
    const status = await get("status");
    if (thisPoll === polls) adopt(start, status);
  } catch (error) {
    const { code, error: trouble } = refusalOf(error);
    if (thisPoll !== polls) return;
    if (code === "unauthorized") update({ connection: "refused", key: "" });
    else if (code === "not_found" && state.name) update({ name: "" });
    else update({ connection: "lost", trouble });
  }
}

/** Takes the server's replies into the state. An unchanged model stays the same object. @param {Start} start @param {Status} status */
function adopt(start, status) {
  let { model, run } = state;
  if (start.is_ready && status.state === "ready") {
    const { name, revision, engine, inputs, fields, adapters, languages, defaults } = status;
    const { max_input_tokens, max_output_tokens, max_input_chars } = status.limits;
    const traits = [name, revision, engine, inputs, fields, adapters, languages, defaults];
    const limits = [max_input_tokens, max_output_tokens, max_input_chars];
    const identity = JSON.stringify([traits, limits, status.language_pairs, start]);
    /** @type {Model} */
    const now = { ...start, ...status, identity };
    model = identity === model?.identity ? model : now;
  } else if (
    start.is_ready &&
    status.state === "unloaded" &&
    model?.name !== status.name &&
    state.view &&
    state.view !== "service"
  ) {
    // Only a model that has just been chosen, or an open page would never let one be unloaded.
    get("info").catch(() => {}); // the next poll shows any failure
  }
  const code = run?.refusal?.code;
  const isBack =
    code === "lost" ? state.connection === "lost" : code === "not_ready" && start.is_ready;
  if (run && isBack) {
    run = { ...run, refusal: undefined };
  }
  update({ connection: "open", status, model, run });
}

watch(
  () => [state.connection],
  () => {
    const isLocked = ["locked", "refused"].includes(state.connection);
    byId("key-problem").hidden = state.connection !== "refused";
    if (state.connection !== "connecting") byId("key-form").hidden = !isLocked;
    if (isLocked) field.focus();
  },
);

byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  update({ key: field.value.trim(), connection: "connecting" });
  field.value = "";
  poll();
});

export async function keepPolling() {
  for (;;) {
    if (!document.hidden || !state.model) await poll();
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}
