// Counts the input as it is typed, and tries each remedy before it is offered.

import { post, refusalOf } from "./api.js";
import { body, isEmpty, parametersOf, state, update, watch } from "./state.js";
/** @import { Body, Count } from "./types.js" */

const TYPING_PAUSE_MS = 150;
let counting = new AbortController();
let timer = 0;

/** @param {Body} asked @param {AbortSignal} signal @returns {Promise<Count>} */
const ask = async (asked, signal) => (await (await post("count", asked, signal)).json()).counts[0];

/** Of what the page has now. @param {AbortSignal} signal @returns {Promise<Count>} */
export async function count(signal) {
  const { texts, parameters, remedy, model } = state;
  const of = { texts, parameters, remedy };
  const limit = model?.limits.max_input_tokens ?? 0;
  const empty = { tokens: 0, limit, parts: {}, unreadable: [], ...of };
  const { instances } = body();
  if (isEmpty()) return empty;
  try {
    return { ...(await ask(body(), signal)), ...of };
  } catch (error) {
    const refusal = refusalOf(error);
    if (signal.aborted || refusal.code !== "invalid_request") return { ...empty, refusal };
    return { ...(await ask({ instances }, signal).catch(() => empty)), ...of, refusal };
  }
}

/** A translation that is cut short, or run in chunks, loses sentences. @param {Count} found @param {AbortSignal} signal */
async function remedies(found, signal) {
  if (found.refusal?.code !== "input_too_long" || !found.tokens) return [];
  const ways = found.is_translation ? ["sentences"] : ["truncate", "chunks"];
  const works = (/** @type {string} */ way) =>
    ask(body(parametersOf(way)), signal).then(
      ({ refusal }) => (refusal ? [] : [way]),
      () => [],
    );
  return (await Promise.all(ways.map(works))).flat();
}

async function recount() {
  const { signal } = (counting = new AbortController());
  const found = await count(signal);
  found.remedies = await remedies(found, signal);
  if (!signal.aborted) update({ count: found });
}

const isReady = () => state.connection === "open" && state.start?.is_ready;

watch(
  () => [state.texts, state.parameters, state.remedy, state.model, isReady()],
  () => {
    counting.abort();
    clearTimeout(timer);
    if (state.model?.engine && isReady()) timer = setTimeout(recount, TYPING_PAUSE_MS);
  },
);
