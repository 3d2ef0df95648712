// The controls that suit this model, and the parameters that they ask for.

import { Problem, refusalOf } from "./api.js";
import { byId } from "./dom.js";
import { suitLanguages } from "./languages.js";
import { state, update, watch } from "./state.js";

export const form = byId("options", HTMLFormElement);

/** @type {Record<string, [string, string]>} */
export const RULES = {
  choices: ["Choices, one a line", "positive\nnegative"],
  regex: ["Regular expression", "[0-9]{4}"],
  json_schema: ["JSON Schema", '{"type": "boolean"}'],
  grammar: ["Lark grammar", 'start: "yes" | "no"'],
};
const NUMBERS = "num_beams temperature top_p seed num_return_sequences max_new_tokens".split(" ");
const WORDS = ["source_language", "target_language", "text_format", "adapter"];

/** @param {string} id */
const control = (id) => /** @type {HTMLInputElement} */ (byId(id));
/** @param {string[]} ids */
const filled = (...ids) => ids.map(control).filter((one) => !one.disabled && one.value.trim());
/** @param {string} text */
const linesOf = (text) => text.split("\n").flatMap((line) => line.trim() || []);
/** @param {string} field @param {string} error */
const mistake = (field, error) => new Problem({ error, code: "", details: [{ field }] });

/** @param {string} id @param {boolean} isShown */
function show(id, isShown) {
  control(id).disabled = !isShown;
  /** @type {HTMLElement} */ (control(id).parentElement).hidden = !isShown;
}

/** Whether the options ask for a translation. A text's own instruction may make one too. */
export const translates = () =>
  Boolean(
    state.model?.is_translator || state.model?.target_language || filled("target_language")[0],
  );

function arrange() {
  const hasLanguages = Boolean(state.model?.engine && suitLanguages(state.model));
  const constraint = control("constraint").value;
  const searches = constraint !== "choices";
  const decoding = searches ? control("decoding").value : "";
  show("target_language", hasLanguages);
  show("source_language", hasLanguages && translates());
  for (const id of ["text_format", "glossary"]) show(id, translates() && !constraint);
  for (const id of ["decoding", "max_new_tokens"]) show(id, searches);
  show("num_beams", decoding === "beams");
  for (const id of ["temperature", "top_p", "seed"]) show(id, decoding === "sampling");
  show("num_return_sequences", decoding === "beams" || decoding === "sampling");
  show("rule", Boolean(constraint));
  [byId("rule-name").textContent, control("rule").placeholder] = RULES[constraint] ?? ["", ""];
}

function parameters() {
  /** @type {Record<string, unknown>} */
  const found = {};
  const decoding = filled("decoding")[0]?.value;
  if (decoding) found.do_sample = decoding === "sampling";
  if (decoding === "greedy") found.num_beams = 1;
  for (const one of filled(...WORDS)) found[one.id] = one.value;
  for (const one of filled(...NUMBERS)) found[one.id] = one.valueAsNumber;
  for (const { value } of filled("glossary")) found.glossary = glossary(value);
  const constraint = control("constraint").value;
  for (const { value } of filled("rule")) found[constraint] = rule(constraint, value);
  if (Array.isArray(found.choices)) {
    const most = state.model?.limits.max_return_sequences ?? 1;
    found.num_return_sequences = Math.min(found.choices.length, most);
  }
  if (control("details").checked) found.details = true;
  return found;
}

/** @param {string} constraint @param {string} text */
function rule(constraint, text) {
  if (constraint === "choices") return [...new Set(linesOf(text))];
  try {
    return constraint === "json_schema" ? JSON.parse(text) : text;
  } catch (error) {
    throw mistake(constraint, `The schema is not JSON. ${/** @type {Error} */ (error).message}`);
  }
}

/** Two columns of a sheet can be pasted too. @param {string} text */
function glossary(text) {
  const entries = linesOf(text).map((line) => {
    const [, term, translation] = line.match(/^(.+?)\s*[=\t]\s*(.+)$/) ?? [];
    if (!term) throw mistake("glossary", `Write “${line.slice(0, 40)}” as: term = translation.`);
    return [term, translation];
  });
  return Object.fromEntries(entries);
}

function read() {
  arrange();
  try {
    update({ parameters: state.model?.engine ? parameters() : {}, mistake: undefined });
  } catch (error) {
    // A copy, so that what was said of the last parameters is not said of these.
    update({ parameters: { ...state.parameters }, mistake: refusalOf(error) });
  }
}

watch(
  () => [state.model],
  () => {
    if (!state.model) return;
    const { engine, adapters, limits, defaults } = state.model;
    form.hidden = !engine;
    show("adapter", adapters.length > 0);
    const options = adapters.map(
      (name) => new Option(name, name, false, name === control("adapter").value),
    );
    byId("adapter").replaceChildren(new Option("None", ""), ...options);
    control("num_beams").max = `${limits.max_beams}`;
    control("num_return_sequences").max = `${limits.max_return_sequences}`;
    control("max_new_tokens").max = `${limits.max_output_tokens}`;
    control("max_new_tokens").placeholder = `${defaults.max_new_tokens}`;
    read();
  },
);
byId("main").addEventListener("input", ({ target }) => {
  if (/** @type {HTMLInputElement} */ (target).form === form) read();
});
