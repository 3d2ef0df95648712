// The editors of an instance's fields. What is typed outlasts a reload of this tab.

import { byId, make } from "./dom.js";
import { OWN_FIELDS, state, update, watch } from "./state.js";
import { TextView } from "./text.js";

const DRAFT = `seqserve ${location.pathname}`;
const paired = byId("paired", HTMLInputElement);
/** @type {Map<string, TextView>} */
export const editors = new Map();
/** @type {{ texts: Record<string, string>, isPaired?: boolean }} */
let draft = { texts: {} };
try {
  draft = JSON.parse(sessionStorage.getItem(DRAFT) ?? "");
} catch {
  // There is none, or the browser keeps none.
}

/** @param {string} name @param {number} number */
function editor(name, number) {
  const isOwn = OWN_FIELDS.includes(name);
  const title = isOwn ? name[0].toUpperCase() + name.slice(1) : `{${name}} in the prompt`;
  const label = make("p", { id: `field-${number}`, class: "label" }, title);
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
  editors.get(name)?.set(draft.texts[name] ?? (name === "text" ? state.model?.example : "") ?? "");
  label.addEventListener("click", () => area.focus());
  return make("div", {}, label, area);
}

/** @param {string} name */
const isShown = (name) => !OWN_FIELDS.includes(name) || (name === "text") !== paired.checked;

export const focusEditor = () => editors.get(paired.checked ? "context" : "text")?.element.focus();

function read() {
  for (const [name, view] of editors) {
    /** @type {HTMLElement} */ (view.element.parentElement).hidden = !isShown(name);
    draft.texts[name] = view.read();
  }
  const shown = [...editors].filter(([name]) => isShown(name));
  const texts = Object.fromEntries(shown.map(([name, view]) => [name, view.text]));
  if (JSON.stringify(texts) !== JSON.stringify(state.texts)) {
    update({ texts, remedy: "", pointed: undefined });
  }
}

function keep() {
  read();
  draft.isPaired = paired.checked;
  try {
    sessionStorage.setItem(DRAFT, JSON.stringify(draft));
  } catch {
    // It is only a convenience.
  }
}

watch(
  () => [state.model],
  () => {
    if (!state.model) return;
    const names = [...OWN_FIELDS, ...state.model.fields];
    if (`${names}` === `${[...editors.keys()]}`) return;
    paired.checked = draft.isPaired ?? state.model.inputs.includes("context");
    editors.clear();
    byId("editors").replaceChildren(...names.map(editor));
    read();
  },
);
byId("editors").addEventListener("input", keep);
byId("kind").addEventListener("input", keep);
