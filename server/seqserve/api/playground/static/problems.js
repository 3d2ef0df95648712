// A refusal in the page's own words, beside the control that it is about.

import { byId, make } from "./dom.js";
import { form, RULES } from "./options.js";
import { state, update, watch } from "./state.js";
/** @import { Refusal } from "./types.js" */

/** @type {Record<string, string>} */
const LABELS = {
  adapter: "Adapter",
  choices: "Labels",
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
    .replace(NAME, (whole, parameter, bareName) => label(parameter ?? bareName) ?? whole);
}

/** @type {Record<string, string>} For the errors whose own words are meant for a program's author. */
const PLAIN_WORDS = {
  overloaded: "The server is busy. Try again in a moment.",
  not_ready: "The server is not ready. Try again in a moment.",
  deadline_exceeded: "That took longer than the server allows. Try a shorter text.",
  internal_error: "The server has failed. Its log says why.",
  input_crashes_model: "The model fails on this text. Change it, and try again.",
};

/** Returns a refusal as a sentence, with the server's own account a click away. @param {Refusal} refusal */
export function wordsOf({ error, code, request_id }) {
  const whole = PLAIN_WORDS[code] ?? reworded(error);
  const isLong = whole.length > SHORT_CHARS || /\n|\d+ \| |at \d+\(\d+\)/.test(whole);
  const first = isLong ? whole.split(/: |\n/)[0].slice(0, SHORT_CHARS).replace(/\.?$/, ".") : whole;
  const account = request_id ? `${error}\n\nCode: ${code}\nRequest: ${request_id}` : error;
  const details = make(
    "details",
    {},
    make("summary", {}, "Details"),
    make("pre", { tabindex: "0" }, account),
  );
  return [make("p", {}, first), ...(isLong || request_id ? [details] : [])];
}

/** @param {Refusal | undefined} refusal */
export function controlOf(refusal) {
  const name = refusal?.details?.[0]?.field?.replace("parameters.", "").split(".")[0] ?? "";
  const control = name in LABELS && form.elements.namedItem(name in RULES ? "rule" : name);
  return control instanceof HTMLElement && !control.parentElement?.hidden ? control : undefined;
}

const note = byId("option-problem");

/** Returns the refusal to show at a control. While somebody types in a control, only a run makes it red. */
function current() {
  const { run, mistake, count, parameters } = state;
  if (run?.refusal && run.parameters === parameters && controlOf(run.refusal)) return run.refusal;
  const refusal = mistake ?? (count?.parameters === parameters ? count.refusal : undefined);
  const control = controlOf(refusal);
  const isTyping = control === document.activeElement && !(control instanceof HTMLSelectElement);
  return control && !isTyping ? refusal : undefined;
}

watch(
  () => [current()],
  () => {
    const [refusal, control] = [current(), controlOf(current())];
    for (const marked of document.querySelectorAll("[aria-invalid]")) {
      marked.removeAttribute("aria-invalid");
      marked.removeAttribute("aria-describedby");
    }
    note.hidden = !refusal;
    if (!refusal || !control) return;
    note.replaceChildren(...wordsOf({ ...refusal, request_id: undefined }));
    const isAboveAPane = Boolean(control.closest(".pane-head"));
    (isAboveAPane ? control.closest(".pane-head") : control.parentElement)?.after(note);
    control.closest("details")?.setAttribute("open", "");
    control.setAttribute("aria-invalid", "true");
    control.setAttribute("aria-describedby", note.id);
  },
);
form.addEventListener("focusout", () => setTimeout(() => update({})));
