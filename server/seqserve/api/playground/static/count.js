// Counts the input as it is typed, and tries each remedy before it is offered.

import { post, refusalOf } from "./api.js";
import { body, isEmpty, parametersOf, state, update, watch } from "./state.js";
/** @import { Body, Count } from "./types.js" */

const TYPING_PAUSE_MS = 150;
let counting = new AbortController();
let timer = 0;

/** @param {Body} asked @param {AbortSignal} signal @returns {Promise<Count>} */
const ask = async (asked, signal) => (await (await post("count", asked, signal)).json()).counts[0];

/** Returns the count of what the page has now. @param {AbortSignal} signal @returns {Promise<Count>} */
export async function count(signal) {
  const { texts, parameters, remedy, model } = state;
  const asked = { texts, parameters, remedy };
  const limit = model?.limits.max_input_tokens ?? 0;
  const empty = { tokens: 0, limit, parts: {}, unreadable: [], ...asked };
  const { instances } = body();
  if (isEmpty()) return empty;
  try {
    return { ...(await ask(body(), signal)), ...asked };
  } catch (error) {
    const refusal = refusalOf(error);
    if (signal.aborted || refusal.code !== "invalid_request") return { ...empty, refusal };
    return { ...(await ask({ instances }, signal).catch(() => empty)), ...asked, refusal };
  }
}

/** Returns the remedies that work. A translation would lose sentences to all but one. @param {Count} counted @param {AbortSignal} signal */
async function remedies(counted, signal) {
  if (counted.refusal?.code !== "input_too_long" || !counted.tokens) return [];
  const ways = counted.is_translation ? ["sentences"] : ["chunks", "truncate"];
  if (!counted.is_translation && !state.texts.question) ways.unshift("merge");
  const works = (/** @type {string} */ way) =>
    ask(body(parametersOf(way)), signal).then(
      ({ refusal }) => (refusal ? [] : [way]),
      () => [],
    );
  return (await Promise.all(ways.map(works))).flat();
}

async function recount() {
  const { signal } = (counting = new AbortController());
  const counted = await count(signal);
  counted.remedies = await remedies(counted, signal);
  if (!signal.aborted) update({ count: counted });
}

const isCounted = () => ["translate", "ask", "label"].includes(state.view) && !state.mistake;
const isReady = () => state.connection === "open" && state.start?.is_ready;

watch(
  () => [state.texts, state.parameters, state.remedy, state.model, state.view, isReady()],
  () => {
    counting.abort();
    clearTimeout(timer);
    if (state.model?.engine && isReady() && isCounted())
      timer = setTimeout(recount, TYPING_PAUSE_MS);
  },
);
