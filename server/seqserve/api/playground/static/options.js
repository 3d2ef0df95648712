// The controls that suit this model, and the parameters that they ask for.

import { Problem } from "./api.js";
import { byId, make } from "./dom.js";
/** @import { Status } from "./types.js" */

export const form = byId("options", HTMLFormElement);

/** @type {Record<string, [string, string]>} */
const RULES = {
  choices: ["Choices, one a line", "positive\nnegative"],
  regex: ["Regular expression", "[0-9]{4}"],
  json_schema: ["JSON Schema", '{"type": "boolean"}'],
  grammar: ["Lark grammar", 'start: "yes" | "no"'],
};
const NUMBERS = [
  "num_beams",
  "temperature",
  "top_p",
  "seed",
  "num_return_sequences",
  "max_new_tokens",
];
const TEXTS = ["source_language", "target_language", "adapter"];

/** @param {string} id */
const control = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @param {string} id @param {boolean} isShown */
function show(id, isShown) {
  control(id).disabled = !isShown;
  /** @type {HTMLElement} */ (control(id).parentElement).hidden = !isShown;
}

/** @param {string} code */
function languageName(code) {
  try {
    return new Intl.DisplayNames("en", { type: "language" }).of(
      code.replace("_XX", "").replace("_", "-"),
    );
  } catch {
    return code;
  }
}

/** @param {Status} status */
export function suit({ engine, inputs, languages, adapters, limits, defaults }) {
  form.hidden = !engine;
  for (const side of ["source_language", "target_language"]) show(side, inputs.includes(side));
  byId("languages").replaceChildren(
    ...languages.map((value) => make("option", { value }, languageName(value) ?? value)),
  );
  show("adapter", adapters.length > 0);
  byId("adapter").replaceChildren(
    new Option("None", ""),
    ...adapters.map((name) => new Option(name)),
  );
  control("num_beams").max = `${limits.max_beams}`;
  control("num_return_sequences").max = `${limits.max_return_sequences}`;
  control("max_new_tokens").max = `${limits.max_output_tokens}`;
  control("max_new_tokens").placeholder = `${defaults.max_new_tokens}`;
  arrange();
}

export function arrange() {
  const constraint = control("constraint").value;
  const searches = constraint !== "choices";
  const decoding = searches ? control("decoding").value : "";
  for (const id of ["decoding", "max_new_tokens"]) show(id, searches);
  show("num_beams", decoding === "beams");
  for (const id of ["temperature", "top_p", "seed"]) show(id, decoding === "sampling");
  show("num_return_sequences", !searches || decoding === "beams" || decoding === "sampling");
  show("rule", Boolean(constraint));
  [byId("rule-name").textContent, control("rule").placeholder] = RULES[constraint] ?? ["", ""];
}

/** @param {string} way */
export function treatLongInput(way) {
  control("long").value = way;
  form.dispatchEvent(new Event("input", { bubbles: true }));
}

/** @param {string[]} ids */
const filled = (ids) => ids.map(control).filter((one) => !one.disabled && one.value.trim());

/** Those that change what the model is given. */
export function inputParameters() {
  const long = control("long").value;
  return {
    ...Object.fromEntries(filled(TEXTS).map((one) => [one.id, one.value.trim()])),
    ...(long && (long === "truncate" ? { overflow: long } : { split: long })),
  };
}

/** Throws a Problem for a schema that is not JSON. */
export function parameters() {
  /** @type {Record<string, unknown>} */
  const found = inputParameters();
  const decoding = filled(["decoding"])[0]?.value;
  if (decoding) found.do_sample = decoding === "sampling";
  if (decoding === "greedy") found.num_beams = 1;
  for (const one of filled(NUMBERS)) found[one.id] = one.valueAsNumber;
  for (const { value } of filled(["rule"])) {
    const constraint = control("constraint").value;
    found[constraint] = rule(constraint, value);
  }
  if (control("details").checked) found.details = true;
  return found;
}

/** @param {string} constraint @param {string} text */
function rule(constraint, text) {
  if (constraint === "choices")
    return text
      .split("\n")
      .map((line) => line.trim())
      .filter(Boolean);
  try {
    return constraint === "json_schema" ? JSON.parse(text) : text;
  } catch (error) {
    throw new Problem({ error: `The schema is not JSON. ${error}`, code: "" });
  }
}
