// Marks names, terms and warnings on their words, and lights up the counterpart of the word that is
// pointed at. Marks are highlights on the text's own nodes, so they wrap as it does.

import { answerView } from "./answer.js";
import { describe, mainField, warningWords } from "./details.js";
import { byId, make } from "./dom.js";
import { editors } from "./editors.js";
import { currentPrediction, state, update, watch } from "./state.js";
/** @import { Span } from "./types.js" */

/** @typedef {Span & { kind: string, about: string }} Mark */

const KINDS = {
  dropped: "dropped",
  warning: "warning",
  protected: "kept as it is",
  term: "glossary term",
  unlinked: "name",
  linked: "linked name",
  unreadable: "unreadable",
};
const ANSWER = "\0answer"; // the answer's place among the fields
const SHOWN_CHARS = 60;

/** @param {string} field */
const viewOf = (field) => (field === ANSWER ? answerView : editors.get(field));

/** Returns the marks on the texts as they are now. @returns {Mark[]} */
function currentMarks() {
  const { count: last, texts, parameters, remedy } = state;
  const isCounted =
    last?.texts === texts && last.parameters === parameters && last.remedy === remedy;
  const count = isCounted && !last.redacted ? last : undefined;
  /** @type {<S extends Span>(kind: string, spans: S[] | undefined, about: (span: S) => string) => Mark[]} */
  const asMarks = (kind, spans, about) =>
    (spans ?? []).map((span) => ({ ...span, kind, about: about(span) }));
  let { entities = [], warnings = [] } = currentPrediction() ?? {};
  if (currentPrediction()?.redacted) {
    // The offsets count in the redacted text, which only the view of entities shows.
    entities =
      state.view === "entities" ? entities.map((entity) => ({ ...entity, field: ANSWER })) : [];
    warnings = [];
  }
  const placed = warnings.filter(({ code, end }) => end && code !== "unreadable");
  const inField = placed.map((warning) => ({ start: 0, end: 0, ...warning, field: mainField() }));
  return [
    ...asMarks("dropped", count?.dropped, () => "The model will not see this."),
    ...asMarks("unreadable", count?.unreadable, () => "The model cannot read this."),
    ...asMarks(
      "linked",
      entities.filter(({ id }) => id),
      describe,
    ),
    ...asMarks(
      "unlinked",
      entities.filter(({ id }) => !id),
      describe,
    ),
    ...asMarks("term", count?.terms, ({ translation }) => `A glossary term: ${translation}`),
    ...asMarks("protected", count?.protected, () => "This comes back as it is."),
    ...asMarks("warning", inField, warningWords),
  ];
}

/** @param {string} name @param {Span[]} spans @param {number} priority */
function draw(name, spans, priority) {
  const highlight = Object.assign(new Highlight(), { priority });
  for (const { field, start, end } of spans) {
    const range = viewOf(field)?.range(start, end);
    if (range) highlight.add(range);
  }
  CSS.highlights.set(name, highlight);
}

/** @type {Mark[]} */
let marks = [];

watch(
  () => [state.texts, state.count, state.parameters, state.remedy, currentPrediction()],
  () => {
    marks = currentMarks();
    const legend = Object.entries(KINDS).flatMap(([kind, name], priority) => {
      const ofKind = marks.filter((mark) => mark.kind === kind);
      draw(kind, ofKind, priority);
      return ofKind.length ? [make("li", { class: `key ${kind}` }, name)] : [];
    });
    byId("legend").replaceChildren(...legend);
  },
);

/** Returns each word of the input with its counterpart in the answer. @returns {Span[][]} */
const wordPairs = () =>
  (currentPrediction()?.redacted ? [] : (currentPrediction()?.alignment ?? [])).map(
    ({ start, end, answer_start, answer_end }) => [
      { field: mainField(), start, end },
      { field: ANSWER, start: answer_start, end: answer_end },
    ],
  );

/** @param {Span[]} spans */
function wordsAt(spans) {
  const words = spans.map(({ field, start, end }) => `${viewOf(field)?.range(start, end)}`);
  return [...new Set(words)].join(" ").slice(0, SHOWN_CHARS);
}

watch(
  () => [state.pointed?.field, state.pointed?.at, state.pointed?.isSought, marks],
  () => {
    const { field = "", at = -1, isSought } = state.pointed ?? {};
    const isPointedAt = (/** @type {Span} */ span) =>
      span.field === field && span.start <= at && at < span.end;
    const pairs = wordPairs().filter((pair) => pair.some(isPointedAt));
    const pieces = isSought && !pairs.length ? (currentPrediction()?.segments ?? []) : [];
    const piece = pieces.map((segment) => ({ ...segment, field: mainField() })).filter(isPointedAt);
    draw("counterpart", [...pairs.flat(), ...piece], Object.keys(KINDS).length);
    const said = marks.filter(isPointedAt).map(({ about }) => about);
    if (pairs.length) {
      const [sources, answers] = [0, 1].map((side) => pairs.map((pair) => pair[side]));
      said.unshift(`“${wordsAt(sources)}” is “${wordsAt(answers)}”.`);
    }
    byId("pointed").textContent = said.join(" ");
    if (isSought) viewOf(field)?.reveal(at);
  },
);

const views = () => [...editors, /** @type {const} */ ([ANSWER, answerView])];

/** @param {string | undefined} field @param {number | undefined} at */
const point = (field, at) =>
  update({ pointed: field && at !== undefined ? { field, at } : undefined });

byId("work").addEventListener("pointermove", ({ target, clientX, clientY }) => {
  const [field, view] =
    views().find(([, { element }]) => element.contains(/** @type {Node} */ (target))) ?? [];
  if (view) point(field, view.pointUnder(clientX, clientY));
});
// For a keyboard or a finger, the caret points.
document.addEventListener("selectionchange", () => {
  const { focusNode, focusOffset } = getSelection() ?? {};
  const [field, view] =
    views().find(([, { element }]) => element.contains(focusNode ?? null)) ?? [];
  if (view && focusNode) point(field, view.pointAt(focusNode, focusOffset ?? 0));
});
// The answer has no caret, so the arrow keys step through its words.
answerView.element.addEventListener("keydown", (event) => {
  const step = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
  const spans = [...wordPairs().flat(), ...marks].filter(({ field }) => field === ANSWER);
  if (!step || event.shiftKey || !spans.length) return;
  event.preventDefault();
  const starts = spans.map(({ start }) => start).sort((a, b) => step * (a - b));
  const at = state.pointed?.field === ANSWER ? state.pointed.at : -step * Infinity;
  const next = starts.find((start) => step * start > step * at) ?? starts[0];
  update({ pointed: { field: ANSWER, at: next, isSought: true } });
});
