// All that the page knows. Views watch it, and only `update` changes it.

/** @import { Count, Job, Model, Refusal, Run, Start, Status } from "./types.js" */

export const state = {
  key: "",
  /** The chosen model. */
  name: "",
  /** @type {Start | undefined} */
  start: undefined,
  /** @type {Status | undefined} As it last answered. */
  status: undefined,
  /** @type {"connecting" | "locked" | "refused" | "lost" | "open"} */
  connection: "connecting",
  /** Why it is lost. */
  trouble: "",
  /** @type {Model | undefined} What the controls were made for. It outlasts an unload. */
  model: undefined,
  /** @type {Record<string, string>} The editors' texts, by field. */
  texts: {},
  /** @type {Record<string, unknown>} What the controls ask for. */
  parameters: {},
  /** @type {Refusal | undefined} Why they cannot be read. */
  mistake: undefined,
  /** For this text alone: truncate, sentences or chunks. */
  remedy: "",
  /** @type {Count | undefined} */
  count: undefined,
  /** @type {Run | undefined} */
  run: undefined,
  /** @type {{ field: string, at: number } | undefined} Under the pointer, or the caret. */
  pointed: undefined,
  /** @type {Job | undefined} */
  file: undefined,
};

/** @type {{ depends: () => unknown[], render: () => void, last?: unknown[] }[]} */
const watchers = [];

/**
 * Renders only when what it depends on has changed, so a selection in the page survives a poll.
 * @param {() => unknown[]} depends
 * @param {() => void} render
 */
export function watch(depends, render) {
  watchers.push({ depends, render });
}

/** @param {Partial<typeof state>} change */
export function update(change) {
  Object.assign(state, change);
  for (const watcher of watchers) {
    const now = watcher.depends();
    if (watcher.last?.every((value, at) => value === now[at])) continue;
    watcher.last = now;
    watcher.render();
  }
}

export const OWN_FIELDS = ["text", "context", "question"];

export const isEmpty = () => !OWN_FIELDS.some((name) => state.texts[name]?.trim());

/** @param {string} remedy */
export const parametersOf = (remedy) =>
  remedy ? { [remedy === "truncate" ? "overflow" : "split"]: remedy } : {};

/** @param {Record<string, unknown>} [more] @param {Record<string, string>} [texts] */
export function body(more, texts = state.texts) {
  const filled = Object.entries(texts).filter(([, text]) => text);
  const fields = filled.filter(([name]) => !OWN_FIELDS.includes(name));
  const instance = {
    ...Object.fromEntries(filled.filter(([name]) => OWN_FIELDS.includes(name))),
    ...(fields.length && { fields: Object.fromEntries(fields) }),
  };
  const parameters = { ...state.parameters, ...parametersOf(state.remedy), ...more };
  return { instances: [instance], ...(Object.keys(parameters).length && { parameters }) };
}
