// What is listed under the answer: its warnings, pieces, candidates, entities and tokens.

import { byId, hint, make, percent } from "./dom.js";
import { reworded } from "./problems.js";
import { currentPrediction, OWN_FIELDS, state, update, watch } from "./state.js";
/** @import { Candidate, Entity, Prediction, Warning } from "./types.js" */

const ROWS_SHOWN = 8;
const QUOTED_CHARS = 70;
/** @type {Record<string, string>} */
const TYPE_NAMES = {
  PER: "person",
  PERSON: "person",
  LOC: "place",
  ORG: "organisation",
  MISC: "other name",
  EMAIL: "e-mail address",
  PHONE: "phone number",
  CARD: "card number",
  IP: "IP address",
  NATIONAL_ID: "national number",
};

/** @param {string} type */
const typeName = (type) => TYPE_NAMES[type] ?? type;
/** Returns the field that a reply's offsets count in. */
export const mainField = () => OWN_FIELDS.find((name) => state.texts[name]?.trim()) ?? "text";

/** @param {Entity} entity */
export function describe({ text, title, id, types, probability }) {
  const name = id ? `${text} → ${title} (${id})` : text;
  return [name, ...types.map(typeName), percent(probability)].join(" · ");
}

/** Returns a warning in the page's own words. @param {Warning} warning */
export function warningWords({ code, message }) {
  if (code !== "cut") return reworded(message);
  const { defaults, limits } = state.model ?? {};
  const length = Number(state.parameters.max_new_tokens ?? defaults?.max_new_tokens);
  return length < (limits?.max_output_tokens ?? 0)
    ? "The answer was cut short. For more, raise “Max new tokens” under “More options”."
    : "The answer was cut short, at the most that this server allows.";
}

/**
 * Returns a button that quotes a stretch of the input, and points at it when it is pressed.
 * @param {number} start @param {number} end
 */
function quote(start, end) {
  const points = [...(currentPrediction()?.redacted ?? state.texts[mainField()])].slice(start, end);
  const words = points.slice(0, QUOTED_CHARS).join("") + (points.length > QUOTED_CHARS ? "…" : "");
  const button = make("button", { type: "button", class: "quote" }, make("bdi", {}, `“${words}”`));
  button.addEventListener("click", () =>
    update({ pointed: { field: mainField(), at: start, isSought: true } }),
  );
  return button;
}

/** @param {Prediction} prediction */
function* details({
  answer,
  warnings = [],
  segments = [],
  candidates = [],
  entities,
  tokens = [],
}) {
  // The meter has told of the first two. An empty answer says so itself.
  const untold = warnings.filter(({ code }) => !["truncated", "unreadable"].includes(code));
  for (const [words, alike] of answer.trim() ? Map.groupBy(untold, warningWords) : []) {
    const placed = alike.filter(({ end }) => end).slice(0, ROWS_SHOWN);
    const quotes = placed.map(({ start = 0, end = 0 }) => quote(start, end));
    yield make("div", { class: "notice" }, make("p", {}, words), ...quotes);
  }
  if (state.view !== "translate" && segments.length > 1) {
    const rows = segments.map(({ start, end, answer }) =>
      make("li", {}, quote(start, end), make("bdi", {}, answer)),
    );
    yield* list("Each piece and its answer", "pieces", rows);
  }
  yield* list(
    state.view === "label" ? "Every label" : "Candidates",
    "rows",
    candidates.map(candidateRow),
  );
  const key = (/** @type {Entity} */ { id, text, catalog }) => (id ? `${catalog} ${id}` : text);
  yield* list("Entities", "rows", [...Map.groupBy(entities, key).values()].map(entityRow));
  yield* list("Tokens", "tokens", tokens.map(tokenChip));
}

/** @param {string} title @param {string} kind @param {HTMLElement[]} items */
function* list(title, kind, items) {
  if (!items.length) return;
  const shown = kind === "rows" && title !== "Candidates" ? items.slice(0, ROWS_SHOWN) : items;
  const scrolls = kind === "tokens" && {
    dir: getComputedStyle(byId("answer")).direction,
    tabindex: "0",
  };
  const element = make("ul", { class: kind, "aria-label": title, ...scrolls });
  for (const item of shown) element.append(item);
  yield* [make("h3", {}, title), element];
  if (items.length > shown.length) {
    const rest = make("ul", { class: kind }, ...items.slice(shown.length));
    yield make("details", {}, make("summary", {}, `${items.length - shown.length} more`), rest);
  }
}

/** @param {Entity[]} mentions Of one entity. */
function entityRow(mentions) {
  const [{ text, title, id, types, probability }] = mentions;
  return make(
    "li",
    {},
    make("bdi", { class: `key ${id ? "linked" : "unlinked"}` }, text),
    mentions.length > 1 ? hint(`× ${mentions.length}`) : "",
    ...(id ? [hint("→"), make("bdi", {}, title ?? ""), make("code", {}, id)] : []),
    ...types.map((type) => make("bdi", { class: "tag" }, typeName(type))),
    hint(percent(probability)),
  );
}

/** @param {Candidate} candidate */
function candidateRow({ answer, probability, logprob }) {
  const weight =
    probability === undefined ? `log probability ${logprob.toFixed(2)}` : percent(probability);
  const row = make("li", {}, make("bdi", {}, answer), hint(weight));
  row.style.setProperty("--share", `${100 * (probability ?? 0)}%`);
  return row;
}

/** @param {{ text: string, logprob: number }} token */
function tokenChip({ text, logprob }) {
  const share = Math.exp(logprob);
  const tone = share > 0.7 ? "good" : share < 0.3 ? "error" : "";
  return make(
    "li",
    { class: tone },
    make("bdi", {}, text.trim() || (text ? "␣" : "·")),
    make("small", {}, percent(share)),
  );
}

watch(
  () => [currentPrediction()],
  () => {
    const prediction = currentPrediction();
    byId("more").replaceChildren(...(prediction ? details(prediction) : []));
  },
);
