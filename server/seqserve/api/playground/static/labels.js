// The labels to pick from, as chips. Enter, a comma or a line break ends one.

import { byId, make } from "./dom.js";
import { examplesFor } from "./examples.js";
import { choicesOf, save } from "./saved.js";
import { state, update, watch } from "./state.js";

const field = byId("new-label", HTMLInputElement);

/** @param {string[]} labels */
export function setLabels(labels) {
  choicesOf("label").labels = [...new Set(labels)];
  save(state.view);
  update({ labels: choicesOf("label").labels });
}

/** Makes chips of what has been typed and not yet ended. @param {string} [text] */
export function addTypedLabels(text = field.value) {
  const typed = text.split(/[,\n\t]/).flatMap((label) => label.trim() || []);
  field.value = "";
  if (typed.length) setLabels([...state.labels, ...typed]);
}

/** @param {string} label */
function chip(label) {
  const button = make("button", { type: "button", "aria-label": `Remove ${label}` }, "×");
  button.addEventListener("click", () => {
    setLabels(state.labels.filter((other) => other !== label));
    field.focus();
  });
  return make("li", {}, make("bdi", {}, label), button);
}

watch(
  () => [state.model, state.view],
  () => {
    if (!state.model || state.view !== "label") return;
    // A model that was trained on labels of its own knows no others.
    const { labels: ofModel } = state.model;
    const chosen = choicesOf("label").labels;
    const fits = chosen && (!ofModel.length || chosen.some((label) => ofModel.includes(label)));
    update({ labels: fits ? chosen : (examplesFor("label", state.model)[0].labels ?? ofModel) });
  },
);
watch(
  () => [state.labels],
  () => byId("labels").replaceChildren(...state.labels.map(chip)),
);
field.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault(); // or it would run the input
  addTypedLabels();
});
field.addEventListener("input", () => field.value.includes(",") && addTypedLabels());
field.addEventListener("change", () => addTypedLabels());
field.addEventListener("paste", (event) => {
  const pasted = event.clipboardData?.getData("text") ?? "";
  if (!pasted.includes("\n")) return;
  event.preventDefault(); // A field of one line would join the lines.
  addTypedLabels(field.value + pasted);
});
