// The text areas of an instance, with stretches of their text marked.

import { byId, make } from "./dom.js";
/** @import { Status, Stretch } from "./types.js" */

/** @typedef {Stretch & { kind: string, about: string }} Mark */

const LABELS = new Map([
  ["text", "Text"],
  ["context", "Context"],
  ["question", "Question"],
]);
const paired = byId("paired", HTMLInputElement);

class Editor {
  /** @param {string} name */
  constructor(name) {
    const id = `input-${encodeURIComponent(name)}`;
    const size = name === "text" || name === "context" ? "tall" : "";
    this.name = name;
    this.area = make("textarea", {
      id,
      class: "text",
      dir: "auto",
      rows: "1",
      spellcheck: "false",
    });
    this.copy = make("div", { class: "text", dir: "auto", "aria-hidden": "true" });
    this.element = make(
      "div",
      {},
      make("label", { for: id }, LABELS.get(name) ?? `{${name}} in the prompt`),
      make("div", { class: `editor ${size}`, tabindex: "-1" }, this.copy, this.area),
    );
    this.area.addEventListener("input", () => this.mark([]));
    this.mark([]);
  }

  /** @param {Mark[]} marks */
  mark(marks) {
    const points = [...this.area.value]; // the server counts code points
    const slice = (/** @type {number} */ from, to = points.length) =>
      points.slice(from, to).join("");
    const nodes = document.createDocumentFragment();
    let at = 0;
    for (const { start, end, text, kind, about } of marks.toSorted((a, b) => a.start - b.start)) {
      if (start < at || slice(start, end) !== text) continue; // it overlaps, or has been edited
      nodes.append(slice(at, start), make("mark", { class: kind, title: about }, text));
      at = end;
    }
    nodes.append(`${slice(at)}\n`);
    this.copy.replaceChildren(nodes);
  }
}

export class Editors {
  /** @type {Record<string, Mark[]>} */
  #marks = {};

  /** @param {Status} status @param {string} example */
  constructor(status, example) {
    this.all = [...LABELS.keys(), ...status.fields].map((name) => new Editor(name));
    Object.assign(this.all[0].area, { value: example, placeholder: "Type or paste a text" });
    paired.checked = status.inputs.includes("context");
    byId("editors").replaceChildren(...this.all.map((editor) => editor.element));
    this.arrange();
  }

  get shown() {
    return this.all.filter((editor) => !editor.element.hidden);
  }

  get isEmpty() {
    return !this.shown.some(({ name, area }) => LABELS.has(name) && area.value.trim());
  }

  arrange() {
    for (const { name, element } of this.all) {
      element.hidden = LABELS.has(name) && (name === "text") === paired.checked;
    }
  }

  instance() {
    const filled = this.shown
      .filter(({ area }) => area.value)
      .map(({ name, area }) => [name, area.value]);
    const fields = filled.filter(([name]) => !LABELS.has(name));
    const own = Object.fromEntries(filled.filter(([name]) => LABELS.has(name)));
    return fields.length ? { ...own, fields: Object.fromEntries(fields) } : own;
  }

  /**
   * Replaces the marks of one kind.
   * @template {Stretch} S
   * @param {string} kind
   * @param {S[]} stretches
   * @param {(stretch: S) => string} about
   */
  mark(kind, stretches, about = () => "") {
    this.#marks[kind] = stretches.map((stretch) => ({ ...stretch, kind, about: about(stretch) }));
    const marks = Object.values(this.#marks).flat();
    for (const editor of this.all) editor.mark(marks.filter(({ field }) => field === editor.name));
  }
}
