// The glossary, as rows of a term and its translation. Each target language has rows of its own.

import { byId, make, say } from "./dom.js";
import { languageName } from "./languages.js";
import { choicesOf, save } from "./saved.js";
import { state, update, watch } from "./state.js";

const list = byId("terms");
const SEPARATOR = /\t|\s*(?:=>|->|→|=)\s*/; // between a term and its translation, in pasted lines

/** Returns every language's rows, each of which is a target, a term and its translation. */
const allRows = () => (choicesOf("translate").terms ??= []);
const currentRows = () => allRows().filter(([target]) => target === state.target);

/** Saves the rows, and gives the state those that are complete. */
function publish() {
  const trimmed = currentRows().map(([, term, translation]) => [term.trim(), translation.trim()]);
  save(state.view);
  update({ glossary: Object.fromEntries(trimmed.filter((pair) => pair.every(Boolean))) });
}

/** @param {string[]} row */
function makeRow(row) {
  const inputs = ["Term", "Translation"].map((title, index) => {
    const input = make("input", { "aria-label": title, placeholder: title, dir: "auto" });
    input.value = row[index + 1];
    input.addEventListener("input", () => {
      row[index + 1] = input.value;
      publish();
    });
    return input;
  });
  const splitInto = (/** @type {string} */ text) => {
    const pairs = text.split(/[\n;]/).map((line) => line.trim().split(SEPARATOR));
    if (row[2] || !pairs.some((pair) => pair.length === 2)) return false;
    const rows = pairs
      .filter(([term]) => term)
      .map(([term, translation = ""]) => [row[0], term, translation]);
    allRows().splice(allRows().indexOf(row), 1, ...rows);
    draw();
    return true;
  };
  // Two columns of a sheet, or `folder => Verzeichnis`, go into the two fields.
  inputs[0].addEventListener("paste", (event) => {
    if (splitInto(event.clipboardData?.getData("text") ?? "")) event.preventDefault();
  });
  inputs[0].addEventListener("change", () => setTimeout(() => splitInto(inputs[0].value)));
  const remove = make("button", { type: "button", "aria-label": "Remove this term" }, "×");
  remove.addEventListener("click", () => {
    allRows().splice(allRows().indexOf(row), 1);
    draw();
    byId("add-term").focus();
  });
  return make("li", {}, inputs[0], make("span", { "aria-hidden": "true" }, "→"), inputs[1], remove);
}

function draw() {
  list.replaceChildren(...currentRows().map(makeRow));
  publish();
}

watch(
  () => [state.view, state.target],
  () => {
    if (state.view !== "translate" || !state.target) return;
    say(byId("glossary-title"), `Glossary for ${languageName(state.target)}`);
    draw();
  },
);
byId("add-term").addEventListener("click", () => {
  allRows().push([state.target, "", ""]);
  draw();
  list.lastElementChild?.querySelector("input")?.focus();
});
