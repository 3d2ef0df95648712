// The token meter, and what can be done about an input that does not fit.

import { byId, counted, make } from "./dom.js";
import { controlOf, wordsOf } from "./problems.js";
import { state, update, watch } from "./state.js";
/** @import { Count } from "./types.js" */

const NAMES = new Map([
  ["added", "prompt and markers"],
  ["entities", "entity markup"],
]);
/** @type {Record<string, string>} */
const WAYS = {
  truncate: "Truncate it",
  sentences: "Split into sentences",
  chunks: "Answer each piece",
  merge: "Make one summary",
};
const UNREADABLE_SHOWN = 12;

/** @param {string} part */
const nameOf = (part) => NAMES.get(part) ?? part;

watch(
  () => [state.count, state.model, state.view],
  () => {
    byId("budget").hidden = !state.model?.engine || state.view === "entities";
    const limit = state.model?.limits.max_input_tokens ?? 0;
    show(state.count ?? { tokens: 0, limit, parts: {}, unreadable: [], texts: {}, parameters: {} });
  },
);

/** @param {Count} count */
function totalOf({ tokens, limit, pieces, refusal }) {
  const { characters, limit: most = 0 } = refusal?.details?.[0] ?? {};
  if (characters) return `${characters.toLocaleString("en")} of ${counted(most, "character")}`;
  if (refusal && !tokens) return "Not counted";
  return pieces
    ? `${counted(tokens, "token")}, up to ${limit.toLocaleString("en")} a piece`
    : `${tokens.toLocaleString("en")} of ${counted(limit, "token")}`;
}

/** @param {Count} count */
function show(count) {
  const { tokens, limit } = count;
  const isTooLong = count.refusal?.code === "input_too_long";
  const parts = Object.entries(count.parts).filter(([, size]) => size);
  const bar = (/** @type {Record<string, string>} */ attributes, /** @type {number} */ size) => {
    const element = make("span", attributes);
    element.style.width = `${(100 * size) / Math.max(tokens, limit)}%`;
    return element;
  };
  const [meter, total] = [byId("meter"), totalOf(count)];
  meter.replaceChildren(...parts.map(([part, size]) => bar({ "data-part": part }, size)));
  if (isTooLong) meter.append(bar({ class: "excess" }, tokens ? tokens - limit : limit));
  const used = isTooLong ? limit : Math.min(tokens, limit);
  Object.assign(meter, { ariaValueMax: limit, ariaValueNow: used, ariaValueText: total });
  byId("parts").replaceChildren(
    ...parts.map(([part, size]) =>
      make(
        "li",
        { class: "state", "data-part": part },
        `${nameOf(part)} ${size.toLocaleString("en")}`,
      ),
    ),
  );
  Object.assign(byId("total"), { textContent: total, className: isTooLong ? "error" : "" });
  byId("advice").replaceChildren(...advice(count));
}

/** @param {Count} count */
function* advice({
  tokens,
  limit,
  parts,
  refusal,
  truncated,
  pieces,
  unreadable,
  remedies,
  remedy,
}) {
  const undo = remedy ? [actions([["Undo", ""]])] : [];
  if (refusal?.code === "input_too_long" && tokens > limit) {
    const [largest] = Object.entries(parts).toSorted((a, b) => b[1] - a[1]);
    const over = `Too long by ${counted(tokens - limit, "token")}.`;
    const cause = `The ${nameOf(largest[0])} takes ${largest[1].toLocaleString("en")}.`;
    const ways = actions((remedies ?? []).map((way) => [WAYS[way], way]));
    yield make("div", { class: "notice error" }, make("p", {}, `${over} ${cause}`), ways, ...undo);
  } else if (refusal && (remedy || !controlOf(refusal)) && refusal.code !== "lost") {
    yield make("div", { class: "notice error" }, ...wordsOf(refusal), ...undo);
  }
  if (truncated) {
    const lost = Object.entries(truncated).map(
      ([part, n]) => `${counted(n, "token")} of the ${nameOf(part)}`,
    );
    yield make(
      "div",
      { class: "notice" },
      `The model will not see ${lost.join(" and ")}.`,
      ...undo,
    );
  }
  if (pieces && tokens > limit) {
    yield make(
      "div",
      { class: "notice good" },
      `It will run in ${counted(pieces, "piece")}.`,
      ...undo,
    );
  }
  if (unreadable.length) {
    const texts = [...new Set(unreadable.map(({ text }) => text.slice(0, 40).toWellFormed()))];
    const shown = texts
      .slice(0, UNREADABLE_SHOWN)
      .flatMap((text) => [" ", make("bdi", { class: "tag" }, text)]);
    const rest = texts.length > UNREADABLE_SHOWN ? " …" : "";
    yield make("p", { class: "notice" }, make("span", {}, "The model cannot read", ...shown, rest));
  }
}

/** @param {string[][]} ways Each with its button's text. */
function actions(ways) {
  const buttons = ways.map(([name, remedy]) => {
    const button = make("button", { type: "button" }, name);
    button.addEventListener("click", () => {
      update({ remedy });
      byId("run").focus(); // this button is about to go
    });
    return button;
  });
  return make("div", { class: "actions" }, ...buttons);
}
