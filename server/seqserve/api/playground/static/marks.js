// Marks are highlights on the text's own nodes, so they wrap as it does.

import { answerView, describe } from "./answer.js";
import { byId, make } from "./dom.js";
import { editors } from "./editors.js";
import { reworded } from "./problems.js";
import { state, update, watch } from "./state.js";
/** @import { Span } from "./types.js" */

/** @typedef {Span & { kind: string, about: string }} Mark */

const KINDS = {
  warning: "warning",
  protected: "kept as it is",
  term: "glossary term",
  unlinked: "name",
  linked: "linked name",
  unreadable: "unreadable",
};
const ANSWER = "\0answer";

/** @param {string} field */
const viewOf = (field) => (field === ANSWER ? answerView : editors.get(field));
/** A mark is drawn only on the very text that it was found in. */
const prediction = () => (state.run?.texts === state.texts ? state.run.prediction : undefined);
const aligned = () => ["text", "context", "question"].find((name) => state.texts[name]?.trim());

/** @returns {Mark[]} */
function marks() {
  const count = state.count?.texts === state.texts ? state.count : undefined;
  /** @type {<S extends Span>(kind: string, spans: S[] | undefined, about: (span: S) => string) => Mark[]} */
  const as = (kind, spans, about) =>
    (spans ?? []).map((one) => ({ ...one, kind, about: about(one) }));
  const { entities = [], warnings = [] } = prediction() ?? {};
  const placed = warnings.filter(({ code, end }) => end && code !== "unreadable");
  const field = aligned() ?? "text";
  const [linked, unlinked] = [true, false].map((is) => entities.filter((one) => !!one.id === is));
  return [
    ...as("unreadable", count?.unreadable, () => "The model cannot read this."),
    ...as("linked", linked, describe),
    ...as("unlinked", unlinked, describe),
    ...as("term", count?.terms, (one) => `A glossary term: ${one.translation}`),
    ...as("protected", count?.protected, () => "This comes back as it is."),
    ...as(
      "warning",
      placed.map((one) => ({ start: 0, end: 0, ...one, field })),
      (one) => reworded(one.message),
    ),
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
let drawn = [];

watch(
  () => [state.texts, state.count, prediction()],
  () => {
    drawn = marks();
    const legend = Object.entries(KINDS).flatMap(([kind, name], priority) => {
      const own = drawn.filter((mark) => mark.kind === kind);
      draw(kind, own, priority);
      return own.length ? [make("li", { class: `key ${kind}` }, name)] : [];
    });
    byId("legend").replaceChildren(...legend);
  },
);

watch(
  () => [state.pointed?.field, state.pointed?.at, drawn],
  () => {
    const { field = "", at = -1 } = state.pointed ?? {};
    const isAt = (/** @type {Span} */ one) =>
      one.field === field && one.start <= at && at < one.end;
    const pairs = (prediction()?.alignment ?? []).map(
      ({ start, end, answer_start, answer_end }) => [
        { field: aligned() ?? "text", start, end },
        { field: ANSWER, start: answer_start, end: answer_end },
      ],
    );
    draw("counterpart", pairs.filter((pair) => pair.some(isAt)).flat(), Object.keys(KINDS).length);
    const said = drawn.filter(isAt).map(({ about }) => about);
    byId("pointed").textContent = said.join(" ");
  },
);

const views = () => [...editors, /** @type {const} */ ([ANSWER, answerView])];

/** @param {string | undefined} field @param {number | undefined} at */
const point = (field, at) =>
  update({ pointed: field && at !== undefined ? { field, at } : undefined });

byId("work").addEventListener("pointermove", ({ target, clientX, clientY }) => {
  const [field, view] =
    views().find(([, own]) => own.element.contains(/** @type {Node} */ (target))) ?? [];
  if (view) point(field, view.pointUnder(clientX, clientY));
});
// For a keyboard or a finger, the caret points.
document.addEventListener("selectionchange", () => {
  const { focusNode, focusOffset } = getSelection() ?? {};
  const [field, view] = views().find(([, own]) => own.element.contains(focusNode ?? null)) ?? [];
  if (view && focusNode) point(field, view.pointAt(focusNode, focusOffset ?? 0));
});
