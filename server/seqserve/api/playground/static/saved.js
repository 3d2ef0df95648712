// What the user has chosen in each view. It outlasts a reload of the tab, and the page's address
// names the current view's choices, so that it can be bookmarked. Texts stay out of the address.

/** @import { Choices } from "./types.js" */

const STORAGE_KEY = `seqserve views ${location.pathname}`;
const LISTS = /** @type {const} */ (["labels", "terms"]);

/** @type {Record<string, Choices>} */
let choicesByView = {};
try {
  choicesByView = JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "{}");
} catch {
  // The browser keeps nothing for this page.
}

/** Returns a view's choices. Call `save` after changing them. @param {string} view */
export const choicesOf = (view) => (choicesByView[view] ??= { controls: {}, texts: {} });

/** Stores every view's choices, and writes this one's into the address. @param {string} view */
export function save(view) {
  const choices = choicesOf(view);
  const address = new URLSearchParams({ view, ...(choices.model && { model: choices.model }) });
  for (const [name, value] of Object.entries(choices.controls)) address.set(name, value);
  for (const name of LISTS) {
    if (choices[name]?.length) address.set(name, JSON.stringify(choices[name]));
  }
  try {
    if (location.hash !== `#${address}`) history.replaceState(null, "", `#${address}`);
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify(choicesByView));
  } catch {
    // Both are only a convenience, and a browser limits them.
  }
}

/** Takes the choices that the address names, and returns its view, or "" if it names none. */
export function readAddress() {
  const address = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const { view = "", model, labels, terms, ...controls } = address;
  if (model && /^[a-z]+$/.test(view)) {
    const isRow = (/** @type {unknown} */ row) => Array.isArray(row) && row.length === 3;
    Object.assign(choicesOf(view), {
      model,
      controls,
      labels: parseList(labels)?.map(String),
      terms: parseList(terms)
        ?.filter(isRow)
        .map((row) => row.map(String)),
    });
  }
  return view;
}

/** @param {string | undefined} json @returns {any[] | undefined} */
function parseList(json) {
  try {
    const list = JSON.parse(json ?? "");
    return Array.isArray(list) ? list : undefined;
  } catch {
    return undefined;
  }
}
