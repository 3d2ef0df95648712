// The lists of languages that a model has.

import { byId } from "./dom.js";
/** @import { Model } from "./types.js" */

const NAMES = new Intl.DisplayNames("en", { type: "language" });
// For a prompt that takes any language.
const COMMON = "ar cs da de el en es fi fr he hi it ja ko nl pl pt ro ru sv tr uk vi zh".split(" ");
const [from, into] = ["source", "target"].map((side) =>
  byId(`${side}_language`, HTMLSelectElement),
);

/** @param {string} code */
export function languageName(code) {
  try {
    return NAMES.of(code.replace("_XX", "").replace("_", "-")) ?? code;
  } catch {
    return code;
  }
}

/** @param {Model} model @param {"source" | "target"} side @param {string} [other] The source. */
function codesOf({ language_pairs, languages, inputs }, side, other) {
  if (inputs.includes(`${side}_language`) && languages.length) return languages;
  const pairs = language_pairs.map((pair) => pair.split("-"));
  const fitting = pairs.filter(([source]) => source === other);
  const codes = (fitting.length ? fitting : pairs).map((pair) => pair[side === "source" ? 0 : 1]);
  return codes.length || !inputs.includes(`${side}_language`) ? [...new Set(codes)] : COMMON;
}

/** What was chosen stays, if it can. @param {HTMLSelectElement} list @param {HTMLOptionElement[]} first @param {string[]} codes */
function fill(list, first, codes) {
  const own = codes.map((code) => new Option(languageName(code), code));
  const options = [...first, ...own.toSorted((a, b) => a.text.localeCompare(b.text))];
  const [chosen, values] = [list.value, options.map(({ value }) => value)];
  if (`${values}` === `${[...list.options].map(({ value }) => value)}`) return;
  list.replaceChildren(...options);
  list.value = chosen && values.includes(chosen) ? chosen : (first[0]?.value ?? codes[0]);
}

/** Returns whether it has any. @param {Model} model */
export function suitLanguages(model) {
  const { is_translator, source_language: source, target_language: target } = model;
  const usual = (/** @type {string} */ code) => new Option(`${languageName(code)} (default)`, "");
  const detect = new Option("Detect", "auto");
  fill(
    from,
    source && source !== "auto" ? [usual(source), detect] : [detect],
    codesOf(model, "source"),
  );
  const targets = codesOf(model, "target", from.value);
  const none = is_translator ? [] : [new Option("Do not translate", "")];
  fill(into, target ? [usual(target)] : none, targets);
  return targets.length > 0;
}
