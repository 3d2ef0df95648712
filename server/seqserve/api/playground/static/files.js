// The list of files that were chosen or dropped. Each shows its progress, and can be cancelled.

import { refusalOf } from "./api.js";
import { translateDocument } from "./documents.js";
import { byId, hint, make } from "./dom.js";
import { languageName } from "./languages.js";
import { reworded, wordsOf } from "./problems.js";
import { state, watch } from "./state.js";
/** @import { FileWarning } from "./types.js" */

const [card, picker] = [byId("files"), byId("file", HTMLInputElement)];
const WARNINGS_SHOWN = 50;

/** @param {string} title @param {() => unknown} onClick */
function button(title, onClick) {
  const element = make("button", { type: "button", class: "small" }, title);
  element.addEventListener("click", onClick);
  return element;
}

/** @param {(Node | string)[]} words */
const failure = (...words) => make("div", { class: "notice error" }, ...words);

/** Returns why a file cannot be sent, or "" if it can. @param {File} file @param {boolean} isFolder */
function obstacle(file, isFolder) {
  if (isFolder) return "This is a folder. Drop the files in it, or run “seqserve translate” on it.";
  const { files: suffixes = [], limits } = state.model ?? {};
  if (!suffixes.some((suffix) => file.name.toLowerCase().endsWith(suffix))) {
    return "This kind of file cannot be translated. Save it as Word (.docx), HTML or plain text.";
  }
  const maxBytes = limits?.max_request_bytes ?? Infinity;
  if (file.size <= maxBytes) return "";
  const megabytes = (/** @type {number} */ bytes) => `${(bytes / 1e6).toFixed(1)} MB`;
  return `It has ${megabytes(file.size)}, and this server takes ${megabytes(maxBytes)}. Split it, or run “seqserve translate” on it.`;
}

/** @param {FileWarning[]} warnings */
function warningList(warnings) {
  const rows = warnings
    .slice(0, WARNINGS_SHOWN)
    .map(({ line, message }) => make("li", {}, reworded(message), hint(`line ${line}`)));
  const summary = make(
    "summary",
    {},
    warnings.length > 1 ? `${warnings.length} warnings` : "A warning",
  );
  return rows.length ? [make("details", {}, summary, make("ul", { class: "rows" }, ...rows))] : [];
}

/** Adds a file to the list, and translates it. @param {File} file @param {boolean} [isFolder] */
async function add(file, isFolder = false) {
  const { parameters, target } = state;
  const title = make(
    "p",
    {},
    make("bdi", {}, file.name),
    " ",
    hint(`into ${languageName(target)}`),
  );
  const row = make("li", {});
  const show = (/** @type {Node[]} */ ...parts) => {
    const hadFocus = row.contains(document.activeElement);
    row.replaceChildren(title, ...parts);
    if (hadFocus) picker.focus();
  };
  byId("file-list").append(row);
  const cancelling = new AbortController();
  const progress = make("progress", { "aria-label": `Translating ${file.name}` });
  const cancel = button("Cancel", () => {
    cancelling.abort();
    show(hint("Cancelled"));
  });
  const problem = obstacle(file, isFolder);
  show(...(problem ? [failure(problem)] : [cancel, progress]));
  row.scrollIntoView({ block: "nearest" });
  if (problem) return;
  try {
    const onProgress = (/** @type {number} */ share) => (progress.value = share);
    const { blob, warnings } = await translateDocument(
      file,
      parameters,
      cancelling.signal,
      onProgress,
    );
    const name = file.name.replace(/(\.[^.]*)?$/, `.${target}$1`);
    const link = make(
      "a",
      { href: URL.createObjectURL(blob), download: name },
      "Download ",
      make("bdi", {}, name),
    );
    if (!cancelling.signal.aborted) show(link, ...warningList(warnings));
  } catch (error) {
    if (cancelling.signal.aborted) return;
    const refusal = refusalOf(error);
    if (!refusal.error.includes("--encoding")) return show(failure(...wordsOf(refusal)));
    const retry = button("Read it as Western European", async () => {
      row.remove();
      add(new File([new TextDecoder("windows-1252").decode(await file.arrayBuffer())], file.name));
    });
    show(
      failure(make("p", {}, "It is not saved as UTF-8. Save it so, or have it converted."), retry),
    );
  }
}

watch(
  () => [state.model, state.target],
  () => {
    const suffixes = state.model?.files ?? [];
    card.hidden = !suffixes.length || !state.target;
    byId("file-kinds").textContent = `Or drop them on the page: ${suffixes.join(" ")}`;
  },
);

picker.addEventListener("change", () => {
  for (const file of picker.files ?? []) add(file);
  picker.value = "";
});
for (const kind of /** @type {const} */ (["dragover", "drop"])) {
  addEventListener(kind, (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault(); // or the browser would leave the page for the file
    if (card.hidden) event.dataTransfer.dropEffect = "none";
    if (card.hidden || kind !== "drop") return;
    for (const item of event.dataTransfer.items) {
      const file = item.getAsFile();
      if (file) add(file, item.webkitGetAsEntry()?.isDirectory);
    }
  });
}
