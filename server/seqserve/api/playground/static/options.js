// The controls that suit the view and its model, and the parameters that they ask for.

import { Problem, refusalOf } from "./api.js";
import { byId } from "./dom.js";
import { replaceText } from "./editors.js";
import { codesOf, from, into, offerLanguages } from "./languages.js";
import { choicesOf, save } from "./saved.js";
import { isRunCurrent, state, update, watch } from "./state.js";

export const form = byId("options", HTMLFormElement);

/** @type {Record<string, [string, string]>} The name and an example of each kind of constraint. */
export const RULES = {
  regex: ["Regular expression", "[0-9]{4}"],
  json_schema: ["JSON Schema", '{"type": "boolean"}'],
  grammar: ["Lark grammar", 'start: "yes" | "no"'],
};
const NUMBERS = "num_beams temperature top_p seed num_return_sequences max_new_tokens".split(" ");
const WORDS = ["source_language", "target_language", "text_format", "adapter"];
const WITHOUT_A_TAGGER = ["EMAIL", "PHONE", "CARD", "IBAN", "IP", "NATIONAL_ID"];
const controls = /** @type {HTMLInputElement[]} */ ([...form.elements]);

/** @param {string} id */
const control = (id) => /** @type {HTMLInputElement} */ (byId(id));
/** Returns those of these controls that are shown and have a value. @param {string[]} ids */
const filled = (...ids) =>
  ids.map(control).filter((input) => !input.disabled && input.value.trim());
/** @param {string} id */
const isChecked = (id) => !control(id).disabled && control(id).checked;
/** @param {string} field @param {string} error */
const mistake = (field, error) => new Problem({ error, code: "", details: [{ field }] });

/** @param {string} id @param {boolean} isShown */
function show(id, isShown) {
  control(id).disabled = !isShown;
  /** @type {HTMLElement} */ (control(id).parentElement).hidden = !isShown;
}

/** Shows the controls that apply, given the view and the values of the others. */
function arrange() {
  const { view, model } = state;
  const [translates, searches] = [view === "translate", view === "translate" || view === "ask"];
  if (model && translates) offerLanguages(model, choicesOf(view).controls);
  for (const id of ["source_language", "target_language"]) show(id, translates && into.length > 0);
  const hasReverse =
    model &&
    codesOf(model, "source").includes(into.value) &&
    codesOf(model, "target", into.value).includes(from.value);
  byId("swap").hidden = !translates || !hasReverse;
  show("text_format", translates);
  show("redact", view === "entities");
  show("adapter", view !== "entities" && Boolean(model?.adapters.length));
  show("details", view === "ask" || view === "label");
  show("constraint", view === "ask");
  const constraint = filled("constraint")[0]?.value ?? "";
  show("rule", constraint in RULES);
  [byId("rule-name").textContent, control("rule").placeholder] = RULES[constraint] ?? ["", ""];
  for (const id of ["decoding", "max_new_tokens"]) show(id, searches);
  const decoding = filled("decoding")[0]?.value;
  show("num_beams", decoding === "beams");
  for (const id of ["temperature", "top_p", "seed"]) show(id, decoding === "sampling");
  show("num_return_sequences", decoding === "beams" || decoding === "sampling");
}

/** Returns the parameters that the controls ask for. Throws a Problem if they cannot be read. */
function readParameters() {
  const { view, model, labels, glossary } = state;
  /** @type {Record<string, unknown>} */
  const parameters = {};
  const decoding = filled("decoding")[0]?.value;
  if (decoding) parameters.do_sample = decoding === "sampling";
  if (decoding === "greedy") parameters.num_beams = 1;
  for (const input of filled(...WORDS)) parameters[input.id] = input.value;
  for (const input of filled(...NUMBERS)) parameters[input.id] = input.valueAsNumber;
  const constraint = control("constraint").value;
  for (const { value } of filled("rule")) parameters[constraint] = readRule(constraint, value);
  if (isChecked("details")) parameters.details = true;
  if (view === "translate" && Object.keys(glossary).length) parameters.glossary = glossary;
  if (view === "label") {
    if (!labels.length) throw mistake("choices", "Add at least one label.");
    parameters.choices = labels;
    parameters.num_return_sequences = Math.min(
      labels.length,
      model?.limits.max_return_sequences ?? 1,
    );
  }
  if (view === "entities") parameters.entities_only = true;
  if (isChecked("redact")) {
    parameters.redact =
      model?.entity_types.some((type) => /^PER(SON)?$/i.test(type)) || WITHOUT_A_TAGGER;
  }
  return parameters;
}

/** @param {string} constraint @param {string} text */
function readRule(constraint, text) {
  try {
    return constraint === "json_schema" ? JSON.parse(text) : text;
  } catch (error) {
    throw mistake(constraint, `The schema is not JSON. ${/** @type {Error} */ (error).message}`);
  }
}

function read() {
  arrange();
  try {
    const parameters = readParameters();
    // Equal parameters stay the same object, by which an answer is known to be current.
    const isSame =
      !state.mistake && JSON.stringify(parameters) === JSON.stringify(state.parameters);
    update({ parameters: isSame ? state.parameters : parameters, mistake: undefined });
  } catch (error) {
    update({ parameters: { ...state.parameters }, mistake: refusalOf(error) });
  }
  update({ target: state.view === "translate" ? into.value : "" });
}

/** Gives the controls the model's limits, and the values that were chosen in this view. */
function restore() {
  if (!state.model || !state.view) return;
  const { adapters, limits, defaults } = state.model;
  const options = adapters.map((name) => new Option(name, name));
  byId("adapter").replaceChildren(new Option("None", ""), ...options);
  control("num_beams").max = `${limits.max_beams}`;
  control("num_return_sequences").max = `${limits.max_return_sequences}`;
  control("max_new_tokens").max = `${limits.max_output_tokens}`;
  control("max_new_tokens").placeholder = `${defaults.max_new_tokens}`;
  form.reset();
  const chosen = choicesOf(state.view).controls;
  for (const input of controls.filter(({ id }) => id in chosen)) {
    if (input.type === "checkbox") input.checked = chosen[input.id] === "true";
    else input.value = chosen[input.id];
  }
  read();
}

/** @param {HTMLInputElement | HTMLSelectElement} input */
function remember(input) {
  const chosen = choicesOf(state.view).controls;
  chosen[input.id] = input.type === "checkbox" ? `${control(input.id).checked}` : input.value;
  if (!chosen[input.id]) delete chosen[input.id];
  save(state.view);
}

watch(() => [state.model, state.view], restore);
watch(
  () => [state.labels, JSON.stringify(state.glossary)],
  () => state.model && state.view && read(),
);
byId("main").addEventListener("input", ({ target }) => {
  const input = /** @type {HTMLInputElement} */ (target);
  if (input.form !== form) return;
  remember(input);
  read();
});
byId("swap").addEventListener("click", () => {
  if (isRunCurrent() && state.run?.prediction) replaceText(state.run.text);
  const swapped = { source_language: into.value, target_language: from.value };
  Object.assign(choicesOf(state.view).controls, swapped);
  save(state.view);
  read();
});
