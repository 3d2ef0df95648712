// Has the server translate a file, by its routes for documents.

import { call, Problem, refusalOf } from "./api.js";
/** @import { FileWarning } from "./types.js" */

const POLL_MS = 400;

/**
 * Returns a file's translation. If the signal aborts, the server stops and deletes the file.
 * @param {File} file
 * @param {Record<string, unknown>} parameters Of which it takes the languages and the glossary.
 * @param {AbortSignal} signal
 * @param {(share: number) => void} onProgress
 * @returns {Promise<{ blob: Blob, warnings: FileWarning[] }>}
 */
export async function translateDocument(file, parameters, signal, onProgress) {
  const { source_language: source = "auto", target_language: target, glossary } = parameters;
  const form = new FormData();
  form.set("file", file);
  form.set("target_lang", `${target}`);
  if (source !== "auto") form.set("source_lang", `${source}`);
  if (glossary) form.set("glossary", JSON.stringify(glossary));
  // The upload is never aborted, since only its reply tells what to cancel.
  const handle = await (await call("v2/document", { method: "POST", body: form })).json();
  const ask = (/** @type {string} */ action) =>
    call(`v2/document/${handle.document_id}${action}`, {
      method: "POST",
      body: JSON.stringify(handle),
    });
  while (!signal.aborted) {
    // A server that starts again goes on with the file.
    const job = await ask("").then((reply) => reply.json(), ignoreLostConnection);
    if (job?.status === "error") throw new Problem({ error: job.error_message, code: "" });
    if (job?.status === "done")
      return { blob: await (await ask("/result")).blob(), warnings: job.warnings };
    if (job) onProgress(job.progress ?? 0);
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
  await ask("/cancel").catch(() => {}); // If that fails, the file expires.
  throw signal.reason;
}

/** @param {unknown} error */
function ignoreLostConnection(error) {
  if (refusalOf(error).code !== "lost") throw error;
}
