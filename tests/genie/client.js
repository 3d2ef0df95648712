// Usage: node client.js URL. Makes 30 calls at once, one of them far too long, and prints the replies.

// The toolkit loads sqlite3, whose addon is not built and is not needed here.
const sqlite = require.resolve("sqlite3");
require.cache[sqlite] = { id: sqlite, filename: sqlite, loaded: true, exports: {} };
const Predictor = require("genie-toolkit/dist/lib/prediction/predictor").default;

const predictor = new Predictor(process.argv[2], {});
const calls = Array.from({ length: 30 }, (_, n) =>
  predictor.predict(n === 7 ? "word ".repeat(1454) : "null", `word ${n % 10}`, undefined, "almond_dialogue_nlu"),
);
Promise.all(calls).then((replies) => {
  console.log(JSON.stringify(replies));
  predictor.stop();
});
