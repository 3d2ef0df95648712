// A refusal in the page's own words, beside the control that it is about.

import { byId, hint, make } from "./dom.js";
import { form, RULES } from "./options.js";
import { state, update, watch } from "./state.js";
/** @import { Refusal } from "./types.js" */

/** @type {Record<string, string>} */
const LABELS = {
  adapter: "Adapter",
  choices: "The list of choices",
  do_sample: "Sampling",
  glossary: "Glossary",
  grammar: "The grammar",
  json_schema: "The schema",
  max_new_tokens: "Max new tokens",
  num_beams: "Beams",
  num_return_sequences: "Candidates",
  regex: "The pattern",
  seed: "Seed",
  source_language: "From",
  target_language: "Into",
  temperature: "Temperature",
  text_format: "Format",
  top_p: "Top p",
};
const NAME = /(?:parameters\.)(\w+)(?:\.\d+)?|\b([a-z]+(?:_[a-z]+)+)\b/g;
const SHORT_CHARS = 240;

/** @param {string} message */
export function reworded(message) {
  const label = (/** @type {string} */ name) =>
    name in RULES ? LABELS[name] : name in LABELS ? `“${LABELS[name]}”` : undefined;
  return message
    .replace(/^Instance 0: /, "")
    .replace("Instance 0", "The input")
    .replace(/, or set (split|overflow) .*/, ".")
    .replace("within request_timeout,", "within the server’s time limit,")
    .replace(NAME, (whole, own, other) => label(own ?? other) ?? whole);
}

/** A parser's own account is folded away. @param {Refusal} refusal */
export function wordsOf({ error, code, request_id }) {
  const whole = reworded(error);
  const isLong = whole.length > SHORT_CHARS || /\n|\d+ \| |at \d+\(\d+\)/.test(whole);
  const first = isLong ? whole.split(/: |\n/)[0].slice(0, SHORT_CHARS).replace(/\.?$/, ".") : whole;
  const more = make(
    "details",
    {},
    make("summary", {}, "Details"),
    make("pre", { tabindex: "0" }, whole),
  );
  const about = request_id ? [hint(`${code} · request ${request_id}`)] : [];
  return [make("p", {}, first), ...(isLong ? [more] : []), ...about];
}

/** @param {Refusal | undefined} refusal */
export function controlOf(refusal) {
  const name = refusal?.details?.[0]?.field?.replace("parameters.", "").split(".")[0] ?? "";
  const found = name in LABELS && form.elements.namedItem(name in RULES ? "rule" : name);
  return found instanceof HTMLElement && !found.parentElement?.hidden ? found : undefined;
}

const note = byId("option-problem");

/** While somebody types in a control, only a run makes it red. */
function current() {
  const { run, mistake, count, parameters } = state;
  if (run?.refusal && run.parameters === parameters && controlOf(run.refusal)) return run.refusal;
  const found = mistake ?? (count?.parameters === parameters ? count.refusal : undefined);
  const control = controlOf(found);
  const isTyping = control === document.activeElement && !(control instanceof HTMLSelectElement);
  return control && !isTyping ? found : undefined;
}

watch(
  () => [current()],
  () => {
    const [refusal, control] = [current(), controlOf(current())];
    for (const one of document.querySelectorAll("[aria-invalid]")) {
      one.removeAttribute("aria-invalid");
      one.removeAttribute("aria-describedby");
    }
    note.hidden = !refusal;
    if (!refusal || !control) return;
    note.replaceChildren(...wordsOf({ ...refusal, request_id: undefined }));
    control.parentElement?.after(note);
    control.setAttribute("aria-invalid", "true");
    control.setAttribute("aria-describedby", note.id);
  },
);
form.addEventListener("focusout", () => setTimeout(() => update({})));
