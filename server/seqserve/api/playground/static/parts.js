// Runs a long text in parts, each well within the server's deadline, and reports the progress.

import { stream } from "./api.js";
import { translateDocument } from "./documents.js";
import { body, state } from "./state.js";
/** @import { Body, Count, Listener, Prediction } from "./types.js" */

const FIRST_CHARS = 2000;
const MOST_CHARS = 10_000;
const QUICK_SHARE = 0.1; // of the deadline. After a part that took less, the next is larger.
const LONG_MARKUP_CHARS = 4000;
/** @type {Record<string, string>} */
const SUFFIXES = { html: ".html", markdown: ".md" };

/** Returns whether the input is long markup, which only the server can cut into parts. */
export function needsDocument() {
  const suffix = SUFFIXES[`${state.parameters.text_format}`];
  return state.texts.text?.length > LONG_MARKUP_CHARS && state.model?.files.includes(suffix);
}

/** Translates the input as a file. @param {Listener} listener @returns {Promise<Prediction>} */
export async function asDocument({ signal, onProgress }) {
  const { texts, parameters } = state;
  const file = new File([texts.text], `text${SUFFIXES[`${parameters.text_format}`]}`);
  const { blob, warnings } = await translateDocument(file, parameters, signal, onProgress);
  let offset = 0;
  const lineStarts = [0, ...texts.text.split("\n").map((line) => (offset += [...line].length + 1))];
  return {
    answer: await blob.text(),
    finish_reason: "stop",
    logprob: 0,
    score: {},
    entities: [],
    usage: { input_tokens: 0, output_tokens: 0 },
    warnings: warnings.map((warning) => ({
      ...warning,
      start: lineStarts[warning.line - 1],
      end: lineStarts[warning.line] - 1,
    })),
  };
}

/**
 * Runs plain text in parts that start where the server's own pieces do.
 * @param {Body} request @param {Count} count @param {Listener} listener
 */
export async function inParts(request, count, { signal, onText, onProgress }) {
  const { segments = [], instruction = "", texts, is_translation } = count;
  const field = segments[0]?.field ?? "text";
  const [points, lead] = [[...texts[field]], [...instruction].length];
  const quickMs = 1000 * QUICK_SHARE * (state.model?.limits.request_timeout ?? 0);
  const parameters = { ...request.parameters };
  /** @type {Prediction | undefined} */
  let joined;
  let [start, size] = [lead, FIRST_CHARS];
  do {
    const end = segments.find((segment) => segment.start >= start + size)?.start ?? points.length;
    const text = instruction + points.slice(start, end).join("");
    const gap = joined && !is_translation && !/\s$/.test(joined.answer) ? "\n\n" : "";
    const began = performance.now();
    if (joined || end < points.length) onProgress(start / points.length);
    onText(gap);
    const part = await stream(
      { ...body({}, { ...texts, [field]: text }), parameters },
      signal,
      onText,
    );
    parameters.source_language = part.detected_language ?? parameters.source_language;
    joined = joined ? join(joined, gap, part, start - lead, field, lead) : part;
    if (performance.now() - began < quickMs) size = Math.min(2 * size, MOST_CHARS);
    start = end;
  } while (start < points.length);
  return joined;
}

/**
 * Returns one prediction made of two.
 * @param {Prediction} first @param {string} gap @param {Prediction} next
 * @param {number} shift Of the next one's offsets. @param {string} field
 * @param {number} lead The length of the instruction that each part starts with.
 * @returns {Prediction}
 */
function join(first, gap, next, shift, field, lead) {
  const answerShift = [...(first.answer + gap)].length;
  /** @type {<S extends { start?: number, end?: number }>(span: S) => S} */
  const moved = (span) =>
    span.end ? { ...span, start: (span.start ?? 0) + shift, end: span.end + shift } : span;
  const links = (next.alignment ?? []).map((link) => ({
    ...moved(link),
    answer_start: link.answer_start + answerShift,
    answer_end: link.answer_end + answerShift,
  }));
  const names = next.entities.filter((entity) => entity.field === field && entity.start >= lead);
  return {
    ...first,
    answer: first.answer + gap + next.answer,
    finish_reason: next.finish_reason === "length" ? "length" : first.finish_reason,
    score: {},
    usage: { ...first.usage, output_tokens: first.usage.output_tokens + next.usage.output_tokens },
    entities: first.entities.concat(names.map(moved)),
    warnings: (first.warnings ?? []).concat((next.warnings ?? []).map(moved)),
    segments: (first.segments ?? []).concat((next.segments ?? []).map(moved)),
    alignment: (first.alignment ?? []).concat(links),
    tokens: (first.tokens ?? []).concat(next.tokens ?? []),
  };
}
