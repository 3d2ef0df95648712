// Puts the page together. Each module that is imported watches the state, and draws its own part.

import "./budget.js";
import "./files.js";
import "./marks.js";
import "./server.js";
import "./snippets.js";

import { keepPolling } from "./connection.js";
import { byId } from "./dom.js";
import { focusEditor } from "./editors.js";
import { form, translates } from "./options.js";
import { run, stop } from "./run.js";
import { state, watch } from "./state.js";

const [main, stopButton] = [byId("main"), byId("stop", HTMLButtonElement)];

watch(
  () => [state.model, state.connection],
  () => {
    const wasHidden = main.hidden;
    main.hidden = !state.model || !["open", "lost"].includes(state.connection);
    if (wasHidden && !main.hidden && document.activeElement?.id !== "models") focusEditor();
  },
);
watch(
  () => [translates() || state.count?.is_translation],
  () => byId("work").classList.toggle("pair", Boolean(translates() || state.count?.is_translation)),
);
watch(
  () => [state.run?.phase === "running"],
  () => {
    if (document.activeElement === stopButton) byId("run").focus();
    stopButton.disabled = state.run?.phase !== "running";
  },
);

for (const one of [byId("form"), form]) {
  one.addEventListener("submit", (event) => {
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
