// The token meter, and what can be done about an input that does not fit.

import { byId, counted, make } from "./dom.js";
import { treatLongInput } from "./options.js";
/** @import { Count } from "./types.js" */

const NAMES = new Map([
  ["added", "prompt and markers"],
  ["entities", "entity markup"],
]);
const WAYS = {
  truncate: "Truncate it",
  sentences: "Split into sentences",
  chunks: "Split into chunks",
};
const UNREADABLE_SHOWN = 12;

/** @param {string} part */
const nameOf = (part) => NAMES.get(part) ?? part;

/** @param {Count} count */
export function showBudget(count) {
  const { tokens, limit } = count;
  const parts = Object.entries(count.parts).filter(([, size]) => size);
  const bar = (/** @type {Record<string, string>} */ attributes, /** @type {number} */ size) => {
    const element = make("span", attributes);
    element.style.width = `${(100 * size) / Math.max(tokens, limit)}%`;
    return element;
  };
  const meter = byId("meter");
  meter.replaceChildren(...parts.map(([part, size]) => bar({ "data-part": part }, size)));
  if (tokens > limit && !count.pieces) meter.append(bar({ class: "excess" }, tokens - limit));
  const total = count.pieces
    ? `${counted(tokens, "token")}, up to ${limit.toLocaleString("en")} a piece`
    : `${tokens.toLocaleString("en")} of ${counted(limit, "token")}`;
  Object.assign(meter, {
    ariaValueMax: limit,
    ariaValueNow: Math.min(tokens, limit),
    ariaValueText: total,
  });
  byId("parts").replaceChildren(
    ...parts.map(([part, size]) =>
      make(
        "li",
        { class: "state", "data-part": part },
        `${nameOf(part)} ${size.toLocaleString("en")}`,
      ),
    ),
  );
  byId("total").textContent = total;
  byId("total").classList.toggle("error", count.refusal?.code === "input_too_long");
  byId("advice").replaceChildren(...advice(count));
}

/** @param {Count} count */
function* advice({ tokens, limit, parts, refusal, truncated, pieces, unreadable }) {
  if (refusal?.code === "input_too_long" && tokens > limit) {
    const [largest] = Object.entries(parts).toSorted((a, b) => b[1] - a[1]);
    const over = `Too long by ${counted(tokens - limit, "token")}.`;
    const cause = `The ${nameOf(largest[0])} takes ${largest[1].toLocaleString("en")}.`;
    yield make("div", { class: "notice error" }, make("p", {}, `${over} ${cause}`), waysOut());
  } else if (refusal) {
    yield make("p", { class: "notice error" }, refusal.error.replace("Instance 0", "The input"));
  }
  if (truncated) {
    const lost = Object.entries(truncated).map(
      ([part, n]) => `${counted(n, "token")} of the ${nameOf(part)}`,
    );
    yield make("p", { class: "notice" }, `The model will not see ${lost.join(" and ")}.`);
  }
  if (pieces)
    yield make("p", { class: "notice good" }, `It will run in ${counted(pieces, "piece")}.`);
  if (unreadable.length) {
    const texts = [...new Set(unreadable.map(({ text }) => text.slice(0, 40).toWellFormed()))];
    const shown = texts
      .slice(0, UNREADABLE_SHOWN)
      .flatMap((text) => [" ", make("bdi", { class: "tag" }, text)]);
    const rest = texts.length > UNREADABLE_SHOWN ? " …" : "";
    yield make("p", { class: "notice" }, make("span", {}, "The model cannot read", ...shown, rest));
  }
}

function waysOut() {
  const buttons = Object.entries(WAYS).map(([way, name]) => {
    const button = make("button", { type: "button" }, name);
    button.addEventListener("click", () => {
      treatLongInput(way);
      byId("run").focus(); // this button is about to go
    });
    return button;
  });
  return make("div", { class: "actions" }, ...buttons);
}
