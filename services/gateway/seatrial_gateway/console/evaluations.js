// The team's own suites, with the cases that failed.
import {h} from "./dom.js";
import {section} from "./forms.js";
import {badge, card, facts, note, range} from "./widgets.js";
import {between, count, percent} from "./words.js";

export const failedCase = (it) =>
  h("div.case", facts({Case: it.id, Prompt: it.prompt, Reply: it.reply || h("em", "Empty"), Why: it.fault}));

function suite([name, it]) {
  const failed = it.cases - it.passed;
  return h("div.stack.tight",
    h("div.row", h("h3.grow", name), it.gate && (it.refused ? badge("failed", "Gate failed") : badge("deployed", "Gate passed"))),
    h("p", h("strong", `${count(it.passed)} of ${count(it.cases)} pass`),
      h("span.muted", ` · ${percent(it.score)}, or ${between(it.interval)} at 95% confidence`)),
    range(it.score, it.interval),
    it.gate && h("p.muted", it.gate),
    it.notes.map((each) => note(each)),
    failed > 0 && section(`Failing cases (${count(failed)})`, false,
      it.failures.map(failedCase),
      failed > it.failures.length && h("p.muted", `These are the first ${it.failures.length}. The stored report has them all.`)));
}

export function evaluations({suites = {}, errors = {}}) {
  const parts = [
    ...Object.entries(suites).map(suite),
    ...Object.entries(errors).map(([name, why]) => note(h("strong", `${name} could not be run. `), why)),
  ];
  return parts.length > 0 && card("Evaluations", parts);
}
