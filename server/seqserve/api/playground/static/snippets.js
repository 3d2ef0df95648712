// The request as a command or a program. A key is named by a variable, and never written out.

import { urlOf } from "./api.js";
import { byId, copyOnClick } from "./dom.js";
import { body, isEmpty, state, watch } from "./state.js";
/** @import { Body } from "./types.js" */

/** @param {string} text */
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** @param {string} url @param {Body} body @param {boolean} needsKey */
function curl(url, body, needsKey) {
  const key = needsKey ? ['-H "Authorization: Bearer $SEQSERVE_API_KEY"'] : [];
  return [`curl ${quoted(url)}`, ...key, `-d ${quoted(JSON.stringify(body))}`].join(" \\\n  ");
}

/** @param {unknown} value @returns {string} */
function literal(value) {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (Array.isArray(value)) return `[${value.map(literal).join(", ")}]`;
  if (typeof value !== "object") return JSON.stringify(value);
  return `{${Object.entries(value)
    .map((pair) => pair.map(literal).join(": "))
    .join(", ")}}`;
}

/** @param {string} url @param {Body} body @param {boolean} needsKey */
function python(url, body, needsKey) {
  const key = `    headers={"Authorization": "Bearer " + os.environ["SEQSERVE_API_KEY"]},\n`;
  return `${needsKey ? "import os\n" : ""}import requests

reply = requests.post(
    ${literal(url)},
${needsKey ? key : ""}    json=${literal(body)},
)
print(reply.json())`;
}

const [snippet, button] = [byId("snippet"), byId("copy", HTMLButtonElement)];

function show() {
  const { mistake, count, parameters, key } = state;
  const isRefused = count?.parameters === parameters && count.refusal?.code === "invalid_request";
  const write = byId("as-curl", HTMLInputElement).checked ? curl : python;
  button.disabled = isEmpty() || Boolean(mistake) || isRefused;
  snippet.dataset.empty = `${isEmpty() ? "Type something" : "Mend the options"} to see its request.`;
  snippet.textContent = button.disabled ? "" : write(urlOf("predict"), body(), Boolean(key));
}

watch(
  () => [state.texts, state.parameters, state.mistake, state.remedy, state.count, state.name],
  show,
);
byId("request").addEventListener("input", show);
copyOnClick(button, snippet);
