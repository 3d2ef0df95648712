// All that the page knows. The other modules watch it, and only `update` changes it.

/** @import { Count, Model, Refusal, Run, Start, Status } from "./types.js" */

export const state = {
  key: "",
  /** The chosen view, which is "" until the server has said what it can do. */
  view: "",
  /** The name of the chosen model. */
  name: "",
  /** @type {Start | undefined} */
  start: undefined,
  /** @type {Status | undefined} As the server last answered. */
  status: undefined,
  /** @type {"connecting" | "locked" | "refused" | "lost" | "open"} */
  connection: "connecting",
  /** Why the connection is lost. */
  trouble: "",
  /** @type {Model | undefined} What the controls were made for. It outlasts an unload. */
  model: undefined,
  /** @type {Record<string, string>} The editors' texts, by field. */
  texts: {},
  /** The language to translate into. */
  target: "",
  /** @type {Record<string, string>} The complete terms for that language. */
  glossary: {},
  /** @type {string[]} */
  labels: [],
  /** @type {Record<string, unknown>} What the controls ask for. */
  parameters: {},
  /** @type {Refusal | undefined} Why the controls cannot be read. */
  mistake: undefined,
  /** What to do about this one text's length: truncate, sentences, chunks or merge. */
  remedy: "",
  /** @type {Count | undefined} */
  count: undefined,
  /** @type {Run | undefined} */
  run: undefined,
  /** @type {{ field: string, at: number, isSought?: boolean } | undefined} What is under the pointer or the caret. If it is sought, it is scrolled to. */
  pointed: undefined,
};

/** @type {{ depends: () => unknown[], render: () => void, last?: unknown[] }[]} */
const watchers = [];

/**
 * Calls `render` whenever a value that `depends` returns has changed, and at no other time. So a
 * selection in the page survives a poll.
 * @param {() => unknown[]} depends
 * @param {() => unknown} render
 */
export function watch(depends, render) {
  watchers.push({ depends, render });
}

/** @param {Partial<typeof state>} change */
export function update(change) {
  Object.assign(state, change);
  for (const watcher of watchers) {
    const values = watcher.depends();
    if (watcher.last?.every((value, index) => value === values[index])) continue;
    watcher.last = values;
    watcher.render();
  }
}

export const OWN_FIELDS = ["text", "context", "question"];

export const isEmpty = () => !OWN_FIELDS.some((name) => state.texts[name]?.trim());

/** Returns whether the last run was of the very texts and options that the page has now. */
export const isRunCurrent = () =>
  state.run?.texts === state.texts &&
  state.run.parameters === state.parameters &&
  state.run.remedy === state.remedy &&
  state.run.revision === state.model?.revision;

/** Returns the last run's prediction, unless it is out of date. */
export const currentPrediction = () => (isRunCurrent() ? state.run?.prediction : undefined);

/** @param {string} remedy */
export const parametersOf = (remedy) =>
  remedy ? { [remedy === "truncate" ? "overflow" : "split"]: remedy } : {};

/**
 * Returns the body of a request for the page's input.
 * @param {Record<string, unknown>} [more] @param {Record<string, string>} [texts]
 */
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
