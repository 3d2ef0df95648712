// Watches the server, counts as one types, and runs.

import * as answer from "./answer.js";
import { Api, refusalOf } from "./api.js";
import { showBudget } from "./budget.js";
import { byId } from "./dom.js";
import { Editors } from "./editors.js";
import * as options from "./options.js";
import { showServer, showState } from "./server.js";
import { copySnippet, showSnippet } from "./snippets.js";
/** @import { Body, Count, Status } from "./types.js" */

const POLL_MS = 1500;
const TYPING_PAUSE_MS = 150;

const api = new Api();
const form = byId("form", HTMLFormElement);
const stop = byId("stop", HTMLButtonElement);
/** @type {{ status: Status, editors: Editors, identity: string } | undefined} */
let model;
let counting = new AbortController();
let running = new AbortController();
let typing = 0;
let wasReady = false;

/** @param {Editors} editors @param {Record<string, unknown>} parameters @returns {Body} */
function body(editors, parameters) {
  return { instances: [editors.instance()], ...(Object.keys(parameters).length && { parameters }) };
}

async function poll() {
  let isReady = false;
  try {
    const start = await api.get("playground/start.json");
    if (start.needs_key && !api.key) return askForKey("");
    /** @type {Status} */
    const status = await api.get("status");
    byId("key-form").hidden = true;
    showServer(status);
    isReady = start.is_ready;
    if (isReady && status.state === "failed") {
      showState("Failed", "error", `The model cannot be loaded. ${status.error}`);
    } else if (isReady && status.state !== "ready") {
      // Only a new page loads its model, or an open one would never let it be unloaded.
      if (!model) api.get("info").catch(() => {}); // the next poll shows any failure
      showState(model && status.state === "unloaded" ? "Unloaded until you run it" : "Loading");
    } else if (isReady) {
      showState("Ready", "good");
      adopt(status, start.example);
    } else if (status.engine) {
      showState(
        "Not ready",
        "",
        "The server is stopping, or a worker cannot start. Its log says which.",
      );
    } else {
      showState("Loading", "", "The model is loading. A first download can take some minutes.");
    }
  } catch (error) {
    const refusal = refusalOf(error);
    if (refusal.code === "unauthorized") askForKey("The server did not accept that key.");
    else showState("No connection", "error", `${refusal.error} This page keeps trying.`);
  } finally {
    wasReady = isReady;
  }
}

/** @param {string} problem */
function askForKey(problem) {
  api.key = "";
  showState("Locked");
  if (problem) Object.assign(byId("key-problem"), { textContent: problem, hidden: false });
  if (!byId("key-form").hidden) return;
  byId("main").hidden = true;
  byId("key-form").hidden = false;
  byId("key").focus();
}

/**
 * What was typed outlasts a reload of the model, and a restart.
 * @param {Status} status
 * @param {string} example
 */
function adopt(status, example) {
  const { revision, inputs, fields, adapters, limits } = status;
  const identity = JSON.stringify([
    status.model,
    revision,
    inputs,
    fields,
    adapters,
    limits.max_input_tokens,
  ]);
  const wasHidden = byId("main").hidden;
  byId("main").hidden = false;
  if (identity === model?.identity && wasReady) return;
  if (identity !== model?.identity) options.suit(status);
  const kept = `${model?.status.fields}` === `${fields}` ? model?.editors : undefined;
  model = { status, identity, editors: kept ?? new Editors(status, example) };
  api.model = status.model;
  byId("budget").hidden = !status.engine;
  if (wasHidden) model.editors.shown[0].area.focus();
  changed();
}

function changed() {
  if (!model) return;
  model.editors.arrange();
  options.arrange();
  counting.abort();
  clearTimeout(typing);
  typing = setTimeout(count, TYPING_PAUSE_MS);
  if (model.editors.isEmpty) return byId("snippet").replaceChildren();
  try {
    showSnippet(api.url("predict"), body(model.editors, options.parameters()), Boolean(api.key));
  } catch (error) {
    byId("snippet").textContent = refusalOf(error).error;
  }
}

async function count() {
  if (!model?.status.engine) return;
  const { editors, status } = model;
  const { signal } = (counting = new AbortController());
  /** @type {Count} */
  let found = { tokens: 0, limit: status.limits.max_input_tokens, parts: {}, unreadable: [] };
  try {
    if (!editors.isEmpty) {
      const reply = await api.post("count", body(editors, options.inputParameters()), signal);
      [found] = (await reply.json()).counts;
    }
  } catch (error) {
    if (signal.aborted || !wasReady) return;
    found.refusal = refusalOf(error);
  }
  editors.mark("unreadable", found.unreadable, () => "The model cannot read this");
  showBudget(found);
}

async function run() {
  if (!model || !options.form.reportValidity()) return;
  const { editors } = model;
  running.abort();
  const own = (running = new AbortController());
  const began = performance.now();
  answer.begin();
  editors.mark("entity", []);
  if (editors.isEmpty) {
    editors.shown[0].area.focus();
    stop.disabled = true;
    return answer.end("Type something first.");
  }
  stop.disabled = false;
  try {
    const prediction = await api.stream(
      body(editors, options.parameters()),
      own.signal,
      answer.add,
    );
    answer.finish(prediction, performance.now() - began);
    editors.mark("entity", prediction.entities, answer.describe);
  } catch (error) {
    if (own !== running) return; // a newer run has the page
    if (own.signal.aborted) answer.end("Stopped");
    else answer.refuse(refusalOf(error));
  }
  if (document.activeElement === stop) byId("run").focus();
  stop.disabled = true;
}

for (const one of [form, options.form]) {
  one.addEventListener("submit", (event) => {
    event.preventDefault();
    run();
  });
}
byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  api.key = byId("key", HTMLInputElement).value.trim();
  poll();
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing) running.abort();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !byId("main").hidden) {
    event.preventDefault();
    run();
  }
});
byId("main").addEventListener("input", changed);
byId("copy").addEventListener("click", copySnippet);
stop.addEventListener("click", () => running.abort());

for (;;) {
  if (!document.hidden || !model) await poll();
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
