// The page has a view for each task that the server's models can do, and one to watch the service.
// This chooses the view and its model, and shows the parts of the page that belong to the view.

import { isUnderPrefix } from "./api.js";
import { poll } from "./connection.js";
import { byId, make, say } from "./dom.js";
import { choicesOf, readAddress, save } from "./saved.js";
import { state, update, watch } from "./state.js";

/** @type {Record<string, { title: string, action?: string, purpose?: string }>} */
const VIEWS = {
  translate: {
    title: "Translate",
    action: "Translate",
    purpose: "Translate a text or some files.",
  },
  ask: {
    title: "Ask or summarise",
    action: "Run",
    purpose: "Give the model a text, and read its answer.",
  },
  label: {
    title: "Pick a label",
    action: "Pick",
    purpose: "The model picks the label that fits a text best.",
  },
  entities: {
    title: "Find and redact",
    action: "Find",
    purpose: "Find the names in a text, and remove personal data.",
  },
  service: { title: "Service" },
};
const picker = byId("models", HTMLSelectElement);
let wantedView = readAddress();

/** Returns the names of the models for a view. Those that are made for it come first. @param {string} view */
function modelsFor(view) {
  const models = (state.status?.models ?? []).filter(({ tasks }) => tasks.includes(view));
  const rank = (/** @type {string[]} */ tasks) => Number(tasks[0] !== view);
  return models.toSorted((a, b) => rank(a.tasks) - rank(b.tasks)).map(({ name }) => name);
}

const availableViews = () =>
  Object.keys(VIEWS).filter((view) => view === "service" || modelsFor(view).length);

/** The page opens on a translator if there is one, unless its own address names a model. */
function firstView() {
  const hasTranslator = state.status?.models.some(({ tasks }) => tasks[0] === "translate");
  return hasTranslator && !isUnderPrefix() ? "translate" : (state.status?.tasks[0] ?? "service");
}

/** Shows a view, with the model that was chosen for it if that can still do its task. @param {string} view */
function show(view) {
  const [choices, names] = [choicesOf(view), modelsFor(view)];
  const preferred = choices.model ?? (isUnderPrefix() ? state.name : "");
  const name = names.includes(preferred) ? preferred : (names[0] ?? state.name);
  if (names.length) choices.model = name;
  save(view);
  if (view === state.view && name === state.name) return;
  const model = name === state.name ? state.model : undefined;
  update({ view, name, model, run: undefined, count: undefined, remedy: "", pointed: undefined });
  if (!model) poll();
}

// A model's tasks are known in full only once it has loaded.
watch(
  () => [JSON.stringify(state.status?.models.map(({ name, tasks }) => [name, tasks]))],
  () => {
    if (!state.status) return;
    const view = wantedView || state.view;
    wantedView = "";
    queueMicrotask(() => show(availableViews().includes(view) ? view : firstView()));
  },
);
addEventListener("hashchange", () => {
  const view = readAddress();
  update({ view: "" }); // so that every control is read again
  show(availableViews().includes(view) ? view : firstView());
});
picker.addEventListener("change", () => {
  choicesOf(state.view).model = picker.value;
  show(state.view);
});

watch(
  () => [state.status && availableViews().join()],
  () => {
    const links = (state.status ? availableViews() : []).map((view) =>
      make("a", { href: `#view=${view}`, "data-view": view }, VIEWS[view].title),
    );
    byId("views").replaceChildren(...links);
  },
);
watch(
  () => [state.view, state.status && availableViews().join()],
  () => {
    for (const link of byId("views").children) {
      link.ariaCurrent = link.getAttribute("data-view") === state.view ? "page" : null;
    }
    for (const element of document.querySelectorAll("[data-views]")) {
      const views = element.getAttribute("data-views")?.split(" ");
      element.toggleAttribute("hidden", !views?.includes(state.view));
    }
    document.body.dataset.view = state.view;
    say(byId("run"), VIEWS[state.view]?.action ?? "Run");
    say(byId("purpose"), VIEWS[state.view]?.purpose ?? "");
  },
);
watch(
  () => [modelsFor(state.view).join(), state.name, state.model],
  () => {
    const options = modelsFor(state.view).map(
      (name) => new Option(name, name, false, name === state.name),
    );
    picker.replaceChildren(...options);
    /** @type {HTMLElement} */ (picker.parentElement).hidden = options.length < 2;
    say(byId("model"), state.model?.source ?? "");
  },
);
