// Calls to the server. Paths are relative to the page, which may be behind a prefix.

import { state } from "./state.js";
/** @import { Body, Prediction, Refusal } from "./types.js" */

const LOST = "The server cannot be reached. It may have stopped, or the network may be down.";
const PATIENCE_MS = 8000;

const PAGE_ROOT = new URL(".", location.href);
let root = PAGE_ROOT;

/** Returns whether the page was opened under one model's name. */
export const isUnderPrefix = () => root !== PAGE_ROOT;

export class Problem extends Error {
  /** @param {Refusal} refusal */
  constructor(refusal) {
    super(refusal.error);
    this.refusal = refusal;
  }
}

/** @param {unknown} error @returns {Refusal} */
export const refusalOf = (error) =>
  error instanceof Problem ? error.refusal : { error: LOST, code: "lost" };

/** A page under /models/NAME/ can reach the other models too. @param {string} name */
export function leavePrefixOf(name) {
  if (decodeURI(root.pathname).endsWith(`/models/${name}/`)) root = new URL("../..", root);
}

/** @param {string} verb */
export const urlOf = (verb) => new URL(`v1/models/${state.name}:${verb}`, root).href;

/** @param {string} path @param {RequestInit} options */
export async function call(path, options) {
  // A header's characters stand for bytes.
  const key = String.fromCharCode(...new TextEncoder().encode(state.key));
  const reply = await fetch(new URL(path, root), {
    ...options,
    headers: key ? { Authorization: `Bearer ${key}` } : {},
  });
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => null);
  const error = `The server cannot be reached: something in front of it answered ${reply.status}.`;
  throw new Problem(body?.code ? { error: body.message, ...body } : { error, code: "lost" });
}

/** @param {string} path Of the chosen model. */
export async function get(path) {
  const own = state.name ? `models/${state.name}/${path}` : path;
  return (await call(own, { signal: AbortSignal.timeout(PATIENCE_MS) })).json();
}

/** @param {string} verb @param {Body} body @param {AbortSignal} signal */
export const post = (verb, body, signal) =>
  call(urlOf(verb), { method: "POST", body: JSON.stringify(body), signal });

/**
 * @param {Body} body
 * @param {AbortSignal} signal
 * @param {(text: string) => void} onText
 * @returns {Promise<Prediction>}
 */
export async function stream(body, signal, onText) {
  // So a refused input is an answer to show, and no failure for the browser's console.
  const parameters = { ...body.parameters, on_error: "partial" };
  const reply = await post("stream", { ...body, parameters }, signal);
  const reader = reply.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  let last;
  for (let chunk; (chunk = await reader?.read()) && !chunk.done;) {
    const events = (unread + chunk.value).split("\n\n");
    unread = events.pop() ?? "";
    for (const event of events.map((line) => JSON.parse(line.slice("data:".length)))) {
      if ("text" in event) onText(event.text);
      else last = event.predictions?.[0] ?? event;
    }
  }
  if (!last) throw new Error("The stream was cut");
  if (last.error) throw new Problem({ request_id: reply.headers.get("x-request-id"), ...last });
  return last;
}
