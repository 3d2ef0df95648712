// Puts the page together. Each module that is imported watches the state, and draws its own part.

import "./views.js";
import "./budget.js";
import "./files.js";
import "./glossary.js";
import "./marks.js";
import "./panes.js";
import "./service.js";
import "./snippets.js";

import { keepPolling } from "./connection.js";
import { byId } from "./dom.js";
import { focusEditor } from "./editors.js";
import { form } from "./options.js";
import { run, stop } from "./run.js";
import { state, watch } from "./state.js";

const [main, stopButton] = [byId("main"), byId("stop", HTMLButtonElement)];

watch(
  () => [state.view, state.model, state.connection],
  () => {
    main.hidden = !state.view || !["open", "lost"].includes(state.connection);
    main.classList.toggle("loading", !state.model);
    // A phone would cover half of the page with its keyboard.
    const hasKeyboard = !matchMedia("(pointer: coarse)").matches;
    if (state.model && hasKeyboard && document.activeElement === document.body) focusEditor();
  },
);
watch(
  () => [state.run?.phase === "running"],
  () => {
    if (document.activeElement === stopButton) byId("run").focus();
    stopButton.disabled = state.run?.phase !== "running";
  },
);

for (const submitted of [byId("form"), form]) {
  submitted.addEventListener("submit", (event) => {
    event.preventDefault();
    run();
  });
}
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing) stop();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !main.hidden) {
    event.preventDefault();
    run();
  }
});
stopButton.addEventListener("click", stop);

keepPolling();
