// The editors of an instance's fields. Each view has texts of its own, and starts with an example.

import { byId, hint, make } from "./dom.js";
import { examplesFor } from "./examples.js";
import { setLabels } from "./labels.js";
import { choicesOf, save } from "./saved.js";
import { OWN_FIELDS, state, update, watch } from "./state.js";
import { TextView } from "./text.js";
/** @import { Example } from "./types.js" */

const paired = byId("paired", HTMLInputElement);
/** @type {Map<string, TextView>} */
export const editors = new Map();

/** @param {string} name @param {number} number */
function makeEditor(name, number) {
  const title = OWN_FIELDS.includes(name)
    ? name[0].toUpperCase() + name.slice(1)
    : `{${name}} in the prompt`;
  const labelClass = name === "text" ? "unseen" : "label";
  const label = make("p", { id: `field-${number}`, class: labelClass }, title);
  const area = make("div", {
    class: `editor text ${name === "text" || name === "context" ? "tall" : ""}`,
    contenteditable: "plaintext-only",
    role: "textbox",
    "aria-multiline": "true",
    "aria-labelledby": label.id,
    "aria-describedby": "pointed",
    dir: "auto",
    spellcheck: "false",
    ...(name === "text" && { "data-empty": "Type or paste a text" }),
  });
  editors.set(name, new TextView(area));
  label.addEventListener("click", () => area.focus());
  return make("div", {}, label, area);
}

const isPaired = () => state.view === "ask" && paired.checked;
/** @param {string} name */
const isShown = (name) => !OWN_FIELDS.includes(name) || (name === "text") !== isPaired();

export const focusEditor = () => editors.get(isPaired() ? "context" : "text")?.element.focus();

/** Takes what the editors now have into the state. */
function read() {
  for (const [name, view] of editors) {
    /** @type {HTMLElement} */ (view.element.parentElement).hidden = !isShown(name);
    view.read();
  }
  byId("names-note").hidden = !isPaired() || !state.model?.annotators.length;
  const shown = [...editors].filter(([name]) => isShown(name));
  const texts = Object.fromEntries(shown.map(([name, view]) => [name, view.text]));
  if (JSON.stringify(texts) !== JSON.stringify(state.texts)) {
    update({ texts, remedy: "", pointed: undefined });
  }
}

function readAndSave() {
  read();
  const choices = choicesOf(state.view);
  for (const [name, view] of editors) choices.texts[name] = view.text;
  choices.isPaired = paired.checked;
  save(state.view);
}

/** @param {Record<string, string>} texts @param {boolean} hasQuestion */
function fill(texts, hasQuestion) {
  byId(hasQuestion ? "paired" : "plain", HTMLInputElement).checked = true;
  for (const [name, view] of editors) view.set(texts[name] ?? "");
}

/** Puts a text into the main editor, as if the user had typed it. @param {string} text */
export function replaceText(text) {
  editors.get("text")?.set(text);
  readAndSave();
}

/** @param {Example} example */
function exampleButton({ title, texts, labels }) {
  const button = make("button", { type: "button", class: "small" }, title);
  button.addEventListener("click", () => {
    fill(texts, "question" in texts);
    readAndSave();
    if (labels) setLabels(labels);
  });
  return button;
}

watch(
  () => [state.model, state.view],
  () => {
    if (!state.model || !state.view || state.view === "service") return;
    const names = [...OWN_FIELDS, ...state.model.fields];
    if (`${names}` !== `${[...editors.keys()]}`) {
      editors.clear();
      byId("editors").replaceChildren(...names.map(makeEditor));
    }
    const [choices, examples] = [choicesOf(state.view), examplesFor(state.view, state.model)];
    const texts = Object.keys(choices.texts).length ? choices.texts : examples[0].texts;
    if (
      [...editors].some(([name, view]) => view.text !== (texts[name] ?? "")) ||
      choices.isPaired
    ) {
      fill(texts, choices.isPaired ?? "question" in texts);
    }
    byId("examples").replaceChildren(hint("Examples:"), ...examples.map(exampleButton));
    read();
  },
);
byId("editors").addEventListener("input", readAndSave);
byId("kind").addEventListener("input", readAndSave);
