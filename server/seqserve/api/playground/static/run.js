// Runs the input. A long text goes in parts, each well within the server's deadline.

import { post, refusalOf, stream } from "./api.js";
import { count } from "./count.js";
import { focusEditor } from "./editors.js";
import { form } from "./options.js";
import { body, isEmpty, state, update, watch } from "./state.js";
/** @import { Body, Candidate, Count, Prediction, Run } from "./types.js" */

const FIRST_CHARS = 2000;
const MOST_CHARS = 10_000;
const QUICK_SHARE = 0.1; // of the deadline. After a part that took less, the next is larger.

let running = new AbortController();

export const stop = () => running.abort();
watch(() => [state.name], stop);

export async function run() {
  if (!state.model || !form.reportValidity()) return;
  stop();
  const own = (running = new AbortController());
  const { texts, parameters, mistake, name } = state;
  /** @type {Run} */
  let now = { phase: "running", text: "", texts, parameters };
  const tell = (/** @type {Partial<Run>} */ change) => {
    now = { ...now, ...change };
    if (own === running && name === state.name) update({ run: now });
  };
  if (isEmpty()) focusEditor();
  if (isEmpty() || mistake) return tell({ phase: mistake ? "failed" : "empty", refusal: mistake });
  tell({});
  const began = performance.now();
  try {
    const prediction = await predict(own.signal, (text) => tell({ text: now.text + text }), tell);
    tell({ phase: "done", text: prediction.answer, prediction, ms: performance.now() - began });
  } catch (error) {
    tell(
      own.signal.aborted ? { phase: "stopped" } : { phase: "failed", refusal: refusalOf(error) },
    );
  }
}

/**
 * @param {AbortSignal} signal
 * @param {(text: string) => void} onText
 * @param {(change: Partial<Run>) => void} tell
 */
async function predict(signal, onText, tell) {
  const { texts, parameters, remedy, model } = state;
  const { parameters: asked, instances } = body();
  const known = state.count;
  const isKnown =
    known?.texts === texts && known.parameters === parameters && known.remedy === remedy;
  const found = !model?.engine ? undefined : isKnown ? known : await count(signal);
  const whole = {
    instances,
    parameters: { ...asked, ...(found?.is_translation && { alignment: true }) },
  };
  if (found?.segments && !parameters.text_format && !parameters.num_return_sequences) {
    return inParts(whole, found, signal, onText, tell);
  }
  const prediction = await stream(whole, signal, onText);
  const { choices, num_return_sequences: most } = parameters;
  if (Array.isArray(choices) && choices.length > Number(most)) {
    prediction.candidates = await everyChoice(whole, choices, Number(most), signal);
  }
  return prediction;
}

/**
 * A reply has only so many candidates. Their log probabilities do not depend on the others.
 * @param {Body} whole @param {string[]} choices @param {number} most @param {AbortSignal} signal
 */
async function everyChoice(whole, choices, most, signal) {
  /** @type {Candidate[]} */
  const all = [];
  for (let at = 0; at < choices.length; at += most) {
    const some = choices.slice(at, at + most);
    const own = { choices: some, num_return_sequences: some.length };
    const reply = await post(
      "predict",
      { ...whole, parameters: { ...whole.parameters, ...own } },
      signal,
    );
    const [one] = (await reply.json()).predictions;
    all.push(...(one.candidates ?? [one]));
  }
  all.sort((a, b) => b.logprob - a.logprob);
  const odds = all.map(({ logprob }) => Math.exp(logprob - all[0].logprob));
  const total = odds.reduce((sum, one) => sum + one);
  return all.map((one, at) => ({ ...one, probability: odds[at] / total }));
}

/**
 * Cuts it where the server's own pieces start.
 * @param {Body} whole @param {Count} found @param {AbortSignal} signal
 * @param {(text: string) => void} onText @param {(change: Partial<Run>) => void} tell
 */
async function inParts(
  whole,
  { segments = [], instruction = "", texts, is_translation },
  signal,
  onText,
  tell,
) {
  const field = segments[0]?.field ?? "text";
  const [points, lead] = [[...texts[field]], [...instruction].length];
  const quick = 1000 * QUICK_SHARE * (state.model?.limits.request_timeout ?? 0);
  const parameters = { ...whole.parameters };
  /** @type {Prediction | undefined} */
  let joined;
  let [start, size] = [lead, FIRST_CHARS];
  do {
    const end = segments.find((one) => one.start >= start + size)?.start ?? points.length;
    const text = instruction + points.slice(start, end).join("");
    const gap = joined && !is_translation && !/\s$/.test(joined.answer) ? "\n\n" : "";
    const began = performance.now();
    if (joined || end < points.length) tell({ progress: start / points.length });
    onText(gap);
    const part = await stream(
      { ...body({}, { ...texts, [field]: text }), parameters },
      signal,
      onText,
    );
    parameters.source_language = part.detected_language ?? parameters.source_language;
    joined = joined ? join(joined, gap, part, start - lead, field, lead) : part;
    if (performance.now() - began < quick) size = Math.min(2 * size, MOST_CHARS);
    start = end;
  } while (start < points.length);
  return joined;
}

/**
 * @param {Prediction} first @param {string} gap @param {Prediction} next
 * @param {number} shift Of its offsets. @param {string} field @param {number} lead Its instruction's length.
 * @returns {Prediction}
 */
function join(first, gap, next, shift, field, lead) {
  const before = [...(first.answer + gap)].length;
  /** @type {<S extends { start?: number, end?: number }>(one: S) => S} */
  const moved = (one) =>
    one.end ? { ...one, start: (one.start ?? 0) + shift, end: one.end + shift } : one;
  const links = (next.alignment ?? []).map((one) => ({
    ...moved(one),
    answer_start: one.answer_start + before,
    answer_end: one.answer_end + before,
  }));
  const names = next.entities.filter((one) => one.field === field && one.start >= lead);
  return {
    ...first,
    answer: first.answer + gap + next.answer,
    finish_reason: next.finish_reason === "length" ? "length" : first.finish_reason,
    score: {},
    usage: { ...first.usage, output_tokens: first.usage.output_tokens + next.usage.output_tokens },
    entities: first.entities.concat(names.map(moved)),
    warnings: (first.warnings ?? []).concat((next.warnings ?? []).map(moved)),
    alignment: (first.alignment ?? []).concat(links),
    tokens: (first.tokens ?? []).concat(next.tokens ?? []),
  };
}
