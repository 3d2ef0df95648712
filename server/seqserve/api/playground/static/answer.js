// The answer, with its entities, candidates and tokens.

import { byId, counted, hint, make, percent } from "./dom.js";
/** @import { Candidate, Entity, Prediction, Refusal } from "./types.js" */

const [answer, summary, problem, more] = ["answer", "summary", "problem", "more"].map((id) =>
  byId(id),
);

export function begin() {
  answer.replaceChildren();
  more.replaceChildren();
  problem.hidden = true;
  answer.hidden = false;
  answer.ariaBusy = "true";
  summary.textContent = "Running…";
}

/** @param {string} text */
export function add(text) {
  answer.append(text);
  answer.scrollTop = answer.scrollHeight;
}

/** @param {string} said */
export function end(said) {
  answer.ariaBusy = "false";
  answer.hidden = !answer.textContent;
  summary.textContent = said;
}

/** @param {Refusal} refusal */
export function refuse({ error, code, request_id }) {
  const about = [code, request_id && `request ${request_id}`].filter(Boolean).join(" · ");
  problem.replaceChildren(
    make("p", {}, error.replace("Instance 0", "The input")),
    about && hint(about),
  );
  problem.hidden = false;
  end("");
}

/** @param {Entity} entity */
export const describe = ({ title, id, types, probability }) =>
  [title, id, ...types, percent(probability)].filter(Boolean).join(" · ");

/** @param {Prediction} prediction @param {number} milliseconds */
export function finish(prediction, milliseconds) {
  const { usage, entities, candidates, tokens, probability, score } = prediction;
  answer.textContent = prediction.answer;
  const facts = [
    usage.input_tokens ? counted(usage.output_tokens, "token") : counted(entities.length, "name"),
    milliseconds < 1000
      ? `${Math.round(milliseconds)} ms`
      : `${(milliseconds / 1000).toFixed(1)} s`,
    probability === undefined ? "" : `${percent(probability)} among the choices`,
    score.is_correct === undefined ? "" : `${percent(score.is_correct)} likely to be right`,
  ];
  end(facts.filter(Boolean).join(" · "));
  if (prediction.finish_reason === "length") {
    more.append(
      make("p", { class: "notice" }, "The answer was cut. Raise “Max new tokens” for more."),
    );
  }
  list("Entities", "rows", entities.map(entityRow));
  list("Candidates", "rows", (candidates ?? []).map(candidateRow));
  list("Tokens", "tokens", (tokens ?? []).map(tokenChip));
}

/** @param {string} title @param {string} kind @param {HTMLElement[]} items */
function list(title, kind, items) {
  const dir = kind === "tokens" ? getComputedStyle(answer).direction : "ltr";
  if (items.length)
    more.append(
      make("h3", {}, title),
      make("ul", { class: kind, "aria-label": title, dir }, ...items),
    );
}

/** @param {Entity} entity */
function entityRow({ text, title, id, types, probability }) {
  return make(
    "li",
    {},
    make("mark", { dir: "auto" }, text),
    ...(id
      ? [hint("→"), make("bdi", {}, title ?? ""), make("code", {}, id)]
      : [hint("not linked")]),
    ...types.map((type) => make("bdi", { class: "tag" }, type)),
    hint(percent(probability)),
  );
}

/** @param {Candidate} candidate */
function candidateRow({ answer, probability, logprob }) {
  const weight =
    probability === undefined ? `log probability ${logprob.toFixed(2)}` : percent(probability);
  return make("li", {}, make("bdi", {}, answer), hint(weight));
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
