// Calls to the server. Paths are relative to the page, which may be behind a prefix.

/** @import { Body, Prediction, Refusal } from "./types.js" */

export const LOST =
  "The server cannot be reached. It may have stopped, or the network may be down.";
const PATIENCE_MS = 8000;

export class Problem extends Error {
  /** @param {Refusal} refusal */
  constructor(refusal) {
    super(refusal.error);
    this.refusal = refusal;
  }
}

/** @param {unknown} error @returns {Refusal} */
export const refusalOf = (error) =>
  error instanceof Problem ? error.refusal : { error: LOST, code: "" };

export class Api {
  key = "";
  model = "";

  /** @param {string} verb */
  url(verb) {
    return new URL(`v1/models/${this.model}:${verb}`, location.href).href;
  }

  /** @param {string} path */
  async get(path) {
    return (await this.#fetch(path, { signal: AbortSignal.timeout(PATIENCE_MS) })).json();
  }

  /** @param {string} verb @param {Body} body @param {AbortSignal} signal */
  post(verb, body, signal) {
    return this.#fetch(this.url(verb), { method: "POST", body: JSON.stringify(body), signal });
  }

  /**
   * @param {Body} body
   * @param {AbortSignal} signal
   * @param {(text: string) => void} onText
   * @returns {Promise<Prediction>}
   */
  async stream(body, signal, onText) {
    // So a refused input is an answer to show, and no failure for the browser's console.
    const parameters = { ...body.parameters, on_error: "partial" };
    const reply = await this.post("stream", { ...body, parameters }, signal);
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

  /** @param {string} url @param {RequestInit} options */
  async #fetch(url, options) {
    // A header's characters stand for bytes, and a key is compared as UTF-8.
    const key = String.fromCharCode(...new TextEncoder().encode(this.key));
    const reply = await fetch(url, {
      ...options,
      headers: key ? { Authorization: `Bearer ${key}` } : {},
    });
    if (reply.ok) return reply;
    const body = await reply.json().catch(() => null);
    const error = `The server cannot be reached: something in front of it answered ${reply.status}.`;
    throw new Problem(body?.code ? body : { error, code: "" });
  }
}
