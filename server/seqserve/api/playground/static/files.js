// A file that is dropped on the page comes back translated, by the server's document routes.

import { call, Problem, refusalOf } from "./api.js";
import { byId, hint, make } from "./dom.js";
import { translates } from "./options.js";
import { reworded, wordsOf } from "./problems.js";
import { state, update, watch } from "./state.js";
/** @import { Job } from "./types.js" */

const POLL_MS = 400;
const [card, picker] = [byId("files"), byId("file", HTMLInputElement)];
let latest = 0;

/** @param {File} file */
async function translate(file) {
  const own = ++latest;
  const { source_language: source, target_language, glossary } = state.parameters;
  const target = `${target_language ?? state.model?.target_language}`;
  const name = file.name.replace(/(\.[^.]*)?$/, `.${target}$1`);
  const tell = (/** @type {Partial<Job>} */ job) =>
    own === latest && update({ file: { name, ...job } });
  if (state.file?.url) URL.revokeObjectURL(state.file.url);
  if (state.mistake) return tell({ refusal: state.mistake });
  const form = new FormData();
  const from = source ?? state.model?.source_language ?? "auto";
  form.set("file", file);
  form.set("target_lang", target);
  if (from !== "auto") form.set("source_lang", `${from}`);
  if (glossary) form.set("glossary", JSON.stringify(glossary));
  tell({ progress: 0 });
  try {
    const handle = await (await call("v2/document", { method: "POST", body: form })).json();
    const ask = (/** @type {string} */ tail) =>
      call(`v2/document/${handle.document_id}${tail}`, {
        method: "POST",
        body: JSON.stringify(handle),
      });
    while (own === latest) {
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      // A server that starts again goes on with it.
      const job = await ask("").then((reply) => reply.json(), passOverLoss);
      if (job?.status === "error") throw new Problem({ error: job.error_message, code: "" });
      if (job?.status === "done") {
        return tell({
          url: URL.createObjectURL(await (await ask("/result")).blob()),
          warnings: job.warnings,
        });
      }
      if (job) tell({ progress: job.progress ?? 0 });
    }
  } catch (error) {
    tell({ refusal: refusalOf(error) });
  }
}

/** @param {unknown} error */
function passOverLoss(error) {
  if (refusalOf(error).code !== "lost") throw error;
}

/** @param {Job} job */
function* view({ name, progress, url, warnings = [], refusal }) {
  if (refusal) yield make("div", { class: "notice error" }, ...wordsOf(refusal));
  if (progress !== undefined) {
    yield make("progress", { value: `${progress}`, "aria-label": `Translating ${name}` });
  }
  if (url) yield make("a", { href: url, download: name }, "Download ", make("bdi", {}, name));
  const rows = warnings.map(({ line, message }) =>
    make("li", {}, reworded(message), hint(`line ${line}`)),
  );
  if (rows.length)
    yield make("ul", { class: "rows", "aria-label": "The file’s warnings" }, ...rows);
}

watch(
  () => [state.file],
  () => byId("file-result").replaceChildren(...(state.file ? view(state.file) : [])),
);
watch(
  () => [state.model, state.parameters],
  () => {
    const { files = [], target_language } = state.model ?? {};
    card.hidden =
      !files.length || !translates() || !(state.parameters.target_language ?? target_language);
    picker.accept = files.join();
    byId("file-kinds").textContent = `Or drop one on the page: ${files.join(" ")}`;
  },
);

picker.addEventListener("change", () => {
  if (picker.files?.[0]) translate(picker.files[0]);
  picker.value = "";
});
for (const kind of /** @type {const} */ (["dragover", "drop"])) {
  addEventListener(kind, (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault(); // or the browser would leave the page for the file
    if (card.hidden) event.dataTransfer.dropEffect = "none";
    else if (kind === "drop") translate(event.dataTransfer.files[0]);
  });
}
