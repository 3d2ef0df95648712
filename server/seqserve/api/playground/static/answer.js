// The answer's text, with how its run went. An answer to an earlier input is marked as out of date.

import { byId, copyOnClick, counted, make, percent, say } from "./dom.js";
import { languageName } from "./languages.js";
import { controlOf, wordsOf } from "./problems.js";
import { isRunCurrent, state, watch } from "./state.js";
import { TextView } from "./text.js";
/** @import { Run } from "./types.js" */

const [answer, problem] = [byId("answer"), byId("problem")];
const progress = byId("progress", HTMLProgressElement);
const copyButton = byId("copy-answer", HTMLButtonElement);
export const answerView = new TextView(answer);
copyOnClick(copyButton, answer);

watch(
  () => [state.run?.text ?? ""],
  () => {
    const [text, shown] = [state.run?.text ?? "", answerView.text];
    if (!text.startsWith(shown) || !(answer.lastChild instanceof Text)) return answerView.set(text);
    answer.lastChild.appendData(text.slice(shown.length)); // A selection and the scroll stay.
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
    state.view === "entities" ? counted(entities.length, "find") : "",
    state.view !== "label" && usage.output_tokens ? counted(usage.output_tokens, "token") : "",
    probability === undefined ? "" : `${percent(probability)} among the labels`,
    score.is_correct === undefined ? "" : `${percent(score.is_correct)} likely to be right`,
    ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`,
  ];
  return facts.filter(Boolean).join(" · ");
}

watch(
  () => [state.run?.phase, state.run?.refusal, state.run?.progress, isRunCurrent(), state.view],
  () => {
    const run = isRunCurrent() ? state.run : undefined;
    const isRunning = run?.phase === "running";
    const isOld = !run && Boolean(state.run?.text);
    answer.ariaBusy = `${isRunning}`;
    answer.classList.toggle("old", isOld);
    answer.dataset.empty = run?.prediction
      ? "The model’s answer is empty."
      : run
        ? ""
        : "The result will appear here.";
    byId("old").hidden = !isOld;
    copyButton.disabled = !run?.prediction || !run.text;
    say(byId("answer-title"), { label: "Label", entities: "Result" }[state.view] ?? "Answer");
    say(byId("summary"), run ? summary(run) : "");
    progress.hidden = !isRunning || run.progress === undefined;
    progress.value = run?.progress ?? 0;
    byId("incomplete").hidden = isRunning || !run?.text || Boolean(run.prediction);
    problem.hidden = !run?.refusal;
    answer.hidden = Boolean(run?.refusal) && !run?.text;
    const label = controlOf(run?.refusal)?.parentElement?.firstChild?.textContent?.trim();
    const words = run?.refusal ? wordsOf(run.refusal) : [];
    problem.replaceChildren(...(label ? [make("p", {}, `See the note at “${label}”.`)] : words));
  },
);
