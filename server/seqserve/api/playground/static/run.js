// Runs the page's input, and keeps the state's `run` up to date while it does.

import { post, refusalOf, stream } from "./api.js";
import { count } from "./count.js";
import { focusEditor } from "./editors.js";
import { addTypedLabels } from "./labels.js";
import { form } from "./options.js";
import { asDocument, inParts, needsDocument } from "./parts.js";
import { byId } from "./dom.js";
import { body, isEmpty, isRunCurrent, state, update, watch } from "./state.js";
/** @import { Body, Candidate, Listener, Run } from "./types.js" */

let running = new AbortController();

export const stop = () => running.abort();
// An answer to what is no longer asked is not worth the server's time.
watch(
  () => [isRunCurrent()],
  () => isRunCurrent() || stop(),
);

export async function run() {
  if (!state.model || state.view === "service") return;
  if (!form.checkValidity()) {
    byId("more-options", HTMLDetailsElement).open = true;
    return void form.reportValidity();
  }
  addTypedLabels();
  stop();
  const thisRun = (running = new AbortController());
  const { texts, parameters, remedy, mistake, name, view } = state;
  /** @type {Run} */
  let now = {
    phase: "running",
    text: "",
    texts,
    parameters,
    remedy,
    revision: state.model.revision,
  };
  const tell = (/** @type {Partial<Run>} */ change) => {
    now = { ...now, ...change };
    if (thisRun === running && name === state.name && view === state.view) update({ run: now });
  };
  if (isEmpty()) focusEditor();
  if (isEmpty() || mistake) return tell({ phase: mistake ? "failed" : "empty", refusal: mistake });
  tell({});
  const began = performance.now();
  try {
    const prediction = await predict({
      signal: thisRun.signal,
      onText: (text) => tell({ text: now.text + text }),
      onProgress: (progress) => tell({ progress }),
    });
    const ms = performance.now() - began;
    if (view !== "entities")
      return tell({ phase: "done", text: prediction.answer, prediction, ms });
    const withoutRedaction = prediction.entities.length
      ? "The names are marked in your text."
      : "No name was found.";
    tell({ phase: "done", text: prediction.redacted ?? withoutRedaction, prediction, ms });
  } catch (error) {
    tell(
      thisRun.signal.aborted
        ? { phase: "stopped" }
        : { phase: "failed", refusal: refusalOf(error) },
    );
  }
}

/** @param {Listener} listener */
async function predict(listener) {
  const { texts, parameters, remedy, view, count: last } = state;
  const { signal, onText } = listener;
  if (view === "entities") return stream(body(), signal, onText);
  const isCounted =
    last?.texts === texts && last.parameters === parameters && last.remedy === remedy;
  const counted = isCounted ? last : await count(signal);
  if (!counted.refusal && needsDocument()) return asDocument(listener);
  const isAligned =
    counted.is_translation && parameters.text_format !== "message" && !counted.redacted;
  const request = body(isAligned ? { alignment: true } : {});
  const canBeParted =
    !parameters.text_format &&
    !parameters.num_return_sequences &&
    remedy !== "merge" &&
    !counted.redacted;
  if (counted.segments && canBeParted) return inParts(request, counted, listener);
  const prediction = await stream(request, signal, onText);
  const { choices, num_return_sequences: most } = parameters;
  if (Array.isArray(choices) && choices.length > Number(most) && !state.model?.labels.length) {
    prediction.candidates = await everyChoice(request, choices, Number(most), signal);
  }
  return prediction;
}

/**
 * Returns every choice with its share. A reply has only so many candidates, but their log
 * probabilities do not depend on the others, so they can be asked for in groups.
 * @param {Body} request @param {string[]} choices @param {number} most @param {AbortSignal} signal
 */
async function everyChoice(request, choices, most, signal) {
  /** @type {Candidate[]} */
  const candidates = [];
  for (let start = 0; start < choices.length; start += most) {
    const group = choices.slice(start, start + most);
    const parameters = {
      ...request.parameters,
      choices: group,
      num_return_sequences: group.length,
    };
    const [prediction] = (await (await post("predict", { ...request, parameters }, signal)).json())
      .predictions;
    candidates.push(...(prediction.candidates ?? [prediction]));
  }
  candidates.sort((a, b) => b.logprob - a.logprob);
  const odds = candidates.map(({ logprob }) => Math.exp(logprob - candidates[0].logprob));
  const total = odds.reduce((sum, value) => sum + value);
  return candidates.map((candidate, index) => ({ ...candidate, probability: odds[index] / total }));
}
