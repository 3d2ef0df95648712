// The lists of languages that a model translates from and into.

import { byId } from "./dom.js";
/** @import { Model } from "./types.js" */

const NAMES = new Intl.DisplayNames("en", { type: "language" });
// For a prompt that takes any language.
const COMMON = "ar cs da de el en es fi fr he hi it ja ko nl pl pt ro ru sv tr uk vi zh".split(" ");
export const from = byId("source_language", HTMLSelectElement);
export const into = byId("target_language", HTMLSelectElement);

/** @param {string} code */
export function languageName(code) {
  try {
    return NAMES.of(code.replace("_XX", "").replace("_", "-")) ?? code;
  } catch {
    return code;
  }
}

/**
 * Returns the codes on one side of a model's pairs.
 * @param {Model} model @param {"source" | "target"} side @param {string} [source] Narrows the targets.
 */
export function codesOf({ language_pairs, languages, inputs }, side, source) {
  const takesAny = inputs.includes(`${side}_language`);
  if (takesAny && languages.length) return languages;
  const pairs = language_pairs.map((pair) => pair.split("-"));
  const fitting = pairs.filter((pair) => pair[0] === source);
  const codes = (fitting.length ? fitting : pairs).map((pair) => pair[side === "source" ? 0 : 1]);
  return codes.length || !takesAny ? [...new Set(codes)] : COMMON;
}

/**
 * Fills a list, and selects the first of the wanted values that it has.
 * @param {HTMLSelectElement} list @param {HTMLOptionElement[]} first @param {string[]} codes
 * @param {(string | null | undefined)[]} wanted
 */
function fill(list, first, codes, wanted) {
  const named = codes.map((code) => new Option(languageName(code), code));
  const options = [...first, ...named.toSorted((a, b) => a.text.localeCompare(b.text))];
  const values = options.map(({ value }) => value);
  if (`${values}` !== `${[...list.options].map(({ value }) => value)}`)
    list.replaceChildren(...options);
  list.value = wanted.find((value) => value && values.includes(value)) ?? values[0] ?? "";
}

/** Offers a model's languages. @param {Model} model @param {Record<string, string>} chosen */
export function offerLanguages(model, chosen) {
  const sources = codesOf(model, "source");
  const onlySource = sources.length === 1 ? sources[0] : "auto";
  const wantedSources = [chosen.source_language, model.source_language, onlySource];
  fill(from, [new Option("Detect the language", "auto")], sources, wantedSources);
  const targets = codesOf(model, "target", from.value);
  if (model.target_language && !targets.includes(model.target_language))
    targets.push(model.target_language);
  const german = targets.find((code) => /^deu?(_|$)/.test(code));
  fill(into, [], targets, [chosen.target_language, model.target_language, german, targets[0]]);
}
