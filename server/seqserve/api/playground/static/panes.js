// Keeps what matters on the screen: a translation scrolls with its source, and a result comes into
// view when it is asked for.

import { byId } from "./dom.js";
import { editors } from "./editors.js";
import { currentPrediction, state, watch } from "./state.js";

const answer = byId("answer");
/** @type {Element | undefined} The pane whose next scroll is this module's, and not the user's. */
let follower;

/** @param {Element} pane */
const scrollRange = (pane) => pane.scrollHeight - pane.clientHeight;

byId("work").addEventListener(
  "scroll",
  ({ target }) => {
    const source = editors.get("text")?.element;
    const isEcho = target === follower;
    follower = undefined;
    if (isEcho || !source || state.view !== "translate" || !currentPrediction()) return;
    if (target !== source && target !== answer) return;
    const [leader, other] = target === source ? [source, answer] : [answer, source];
    const before = other.scrollTop;
    other.scrollTop = (leader.scrollTop / scrollRange(leader)) * scrollRange(other);
    if (other.scrollTop !== before) follower = other;
  },
  { capture: true }, // A scroll does not bubble.
);

watch(
  () => [state.run?.phase],
  () => {
    const shown = byId(state.run?.refusal ? "problem" : "summary");
    if (state.run && state.run.phase !== "empty")
      requestAnimationFrame(() => shown.scrollIntoView({ block: "nearest" }));
  },
);
