// The answer, with its warnings, candidates, entities and tokens.

import { byId, counted, hint, make, percent, say } from "./dom.js";
import { languageName } from "./languages.js";
import { controlOf, reworded, wordsOf } from "./problems.js";
import { state, watch } from "./state.js";
import { TextView } from "./text.js";
/** @import { Candidate, Entity, Prediction, Run } from "./types.js" */

const [answer, problem] = [byId("answer"), byId("problem")];
const progress = byId("progress", HTMLProgressElement);
export const answerView = new TextView(answer);

const CUT = "The answer was cut. Raise “Max new tokens” for more.";
const NAMES_SHOWN = 8;

/** @param {Entity} entity */
export const describe = ({ text, title, id, types, probability }) =>
  [id ? `${text} → ${title} (${id})` : `${text}, not linked`, ...types, percent(probability)].join(
    " · ",
  );

watch(
  () => [state.run?.text ?? ""],
  () => {
    const [text, shown] = [state.run?.text ?? "", answerView.text];
    if (!text.startsWith(shown) || !(answer.lastChild instanceof Text)) return answerView.set(text);
    answer.lastChild.appendData(text.slice(shown.length)); // a selection and the scroll stay
    answerView.read();
  },
);

/** @param {Run} run */
function summary({ phase, text, prediction, ms = 0, progress: share }) {
  if (phase === "running")
    return share === undefined ? "Running…" : `Running… ${Math.floor(100 * share)}%`;
  if (phase === "empty") return "Type something first.";
  if (!prediction) return phase === "stopped" ? "Stopped" : text ? "Incomplete" : "";
  const { usage, entities, probability, score, detected_language: detected } = prediction;
  const facts = [
    detected ? `From ${languageName(detected)}` : "",
    usage.input_tokens ? counted(usage.output_tokens, "token") : counted(entities.length, "name"),
    ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`,
    probability === undefined ? "" : `${percent(probability)} among the choices`,
    score.is_correct === undefined ? "" : `${percent(score.is_correct)} likely to be right`,
  ];
  return facts.filter(Boolean).join(" · ");
}

watch(
  () => [state.run?.phase, state.run?.refusal, state.run?.progress],
  () => {
    const { run } = state;
    const isRunning = run?.phase === "running";
    answer.ariaBusy = `${isRunning}`;
    answer.hidden = Boolean(run) && !isRunning && !run?.text;
    say(byId("summary"), run ? summary(run) : "");
    progress.hidden = !isRunning || run.progress === undefined;
    progress.value = run?.progress ?? 0;
    byId("incomplete").hidden = isRunning || !run?.text || Boolean(run.prediction);
    problem.hidden = !run?.refusal;
    const label = controlOf(run?.refusal)?.parentElement?.firstChild?.textContent?.trim();
    const words = run?.refusal ? wordsOf(run.refusal) : [];
    problem.replaceChildren(...(label ? [make("p", {}, `See the note at “${label}”.`)] : words));
  },
);

watch(
  () => [state.run?.prediction],
  () => byId("more").replaceChildren(...(state.run?.prediction ? more(state.run.prediction) : [])),
);

/** @param {Prediction} prediction */
function* more({ finish_reason, warnings = [], candidates = [], entities, tokens = [] }) {
  if (finish_reason === "length") yield make("p", { class: "notice" }, CUT);
  const others = warnings.filter(({ code }) => !["cut", "truncated", "unreadable"].includes(code));
  for (const [message, own] of Map.groupBy(others, (one) => one.message)) {
    const places = own[0].end ? ` Marked in the input: ${counted(own.length, "place")}.` : "";
    yield make("p", { class: "notice" }, reworded(message) + places);
  }
  yield* list("Candidates", "rows", candidates.map(candidateRow));
  const names = [
    ...Map.groupBy(entities, ({ id, text, catalog }) => (id ? `${catalog} ${id}` : text)).values(),
  ];
  yield* list("Entities", "rows", names.slice(0, NAMES_SHOWN).map(entityRow));
  if (names.length > NAMES_SHOWN) {
    const rest = make("ul", { class: "rows" }, ...names.slice(NAMES_SHOWN).map(entityRow));
    yield make("details", {}, make("summary", {}, `${names.length - NAMES_SHOWN} more`), rest);
  }
  yield* list("Tokens", "tokens", tokens.map(tokenChip));
}

/** @param {string} title @param {string} kind @param {HTMLElement[]} items */
function list(title, kind, items) {
  const own = kind === "tokens" && { dir: getComputedStyle(answer).direction, tabindex: "0" };
  const element = make("ul", { class: kind, "aria-label": title, ...own });
  for (const item of items) element.append(item);
  return items.length ? [make("h3", {}, title), element] : [];
}

/** @param {Entity[]} mentions Of one entity. */
function entityRow(mentions) {
  const [{ text, title, id, types, probability }] = mentions;
  return make(
    "li",
    {},
    make("bdi", { class: `key ${id ? "linked" : "unlinked"}` }, text),
    mentions.length > 1 ? hint(`× ${mentions.length}`) : "",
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
