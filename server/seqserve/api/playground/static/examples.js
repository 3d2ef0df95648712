// The examples that each view opens with.

/** @import { Example, Model } from "./types.js" */

const ARTICLE =
  "The city of Lisbon will close its oldest tram line for six months, the mayor said on Monday. " +
  "The rails are over a hundred years old, and repairs have failed twice. Buses will run in its " +
  "place. Shop owners along the line fear that tourists will stay away in the summer.";
/** @type {Record<string, string>} */
const TO_TRANSLATE = {
  en: "The museum opens at nine. Please show your ticket to {name} at the door.",
  de: "Das Museum öffnet um neun. Bitte zeigen Sie Ihre Karte am Eingang.",
  es: "El museo abre a las nueve. Por favor, muestre su entrada en la puerta.",
  fr: "Le musée ouvre à neuf heures. Veuillez montrer votre billet à l’entrée.",
};

/**
 * Returns a view's examples for a model. The view opens with the first.
 * @param {string} view @param {Model} model @returns {Example[]}
 */
export function examplesFor(view, model) {
  if (view === "translate") {
    const sources = [
      model.source_language,
      ...model.language_pairs.map((pair) => pair.split("-")[0]),
    ];
    const source = sources.find((code) => code && code in TO_TRANSLATE) ?? "en";
    return [{ title: "A notice", texts: { text: TO_TRANSLATE[source] } }];
  }
  if (view === "entities") {
    const text =
      "Nina Simone flew from Paris to Lisbon. Write to Nina at nina@example.org, or call +44 20 7946 0958.";
    return [{ title: "A message", texts: { text } }];
  }
  if (view === "label") {
    if (model.labels.length)
      return [{ title: "A message", texts: { text: "I want my money back." } }];
    const question = model.takes_instructions ? "Is this review positive or negative? " : "";
    const text = `${question}The film was a joy from start to finish.`;
    return [{ title: "A review", texts: { text }, labels: ["positive", "negative"] }];
  }
  if (model.inputs.includes("context")) {
    return [{ title: "A command", texts: { context: "", question: "find a restaurant near me" } }];
  }
  if (!model.takes_instructions) return [{ title: "An article", texts: { text: ARTICLE } }];
  const context = "Nina Simone was born in North Carolina. In the 1980s she lived in Paris.";
  return [
    { title: "A summary", texts: { text: `summarize: ${ARTICLE}` } },
    { title: "A question", texts: { context, question: "Where was Nina Simone born?" } },
  ];
}
