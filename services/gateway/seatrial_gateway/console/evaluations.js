// The team's own suites: their results, every case that failed, and a form to run one.
import {get, post} from "./api.js";
import {fill, h, live} from "./dom.js";
import {field, form, section, select} from "./forms.js";
import {reworded} from "./rewording.js";
import {rerunFailure} from "./timeline.js";
import {badge, card, facts, note, range} from "./widgets.js";
import {between, count, percent} from "./words.js";

export const failedCase = (it) =>
  h("div.case", facts({Case: it.id, Prompt: it.prompt, Reply: it.reply || h("em", "Empty"), Why: it.fault}));

export const failuresPath = (id, suite, query) =>
  `/models/${id}/suites/${encodeURIComponent(suite)}/failures?${new URLSearchParams(query)}`;

// The result has only the first cases, shortened. Opening the section replaces them with the report's, a page at a time.
function failingCases(id, name, result) {
  const failed = result.cases - result.passed;
  const cases = h("div.stack", result.failures.map(failedCase));
  const position = h("span.muted.grow", `${count(result.failures.length)} of ${count(failed)}`);
  let loaded = 0;
  async function loadMore() {
    const {failures, total} = await get(failuresPath(id, name, {offset: loaded}));
    if (!loaded) fill(cases);
    cases.append(...failures.map(failedCase));
    loaded += failures.length;
    fill(position, `${count(loaded)} of ${count(failed)}`);
    more.hidden = loaded >= total;
  }
  const more = form("form.row", loadMore, position, h("button", "Show more cases"));
  const element = section(`Failing cases (${count(failed)})`, false, cases, more);
  element.addEventListener("toggle", () => more.requestSubmit(), {once: true});
  return element;
}

function suite(id, name, it) {
  return h("div.stack.tight",
    h("div.row", h("h3.grow", name), it.gate && (it.refused ? badge("failed", "Gate failed") : badge("deployed", "Gate passed"))),
    h("p", h("strong", `${count(it.passed)} of ${count(it.cases)} pass`),
      h("span.muted", ` · ${percent(it.score)}, or ${between(it.interval)} at 95% confidence`)),
    range(it.score, it.interval),
    it.gate && h("p.muted", it.gate),
    it.notes.map((each) => note(each)),
    it.passed < it.cases && failingCases(id, name, it));
}

const results = (id, {suites = {}, errors = {}}) => [
  Object.entries(suites).map(([name, result]) => suite(id, name, result)),
  Object.entries(errors).map(([name, why]) => note(h("strong", `${name} could not be run. `), reworded(why))),
];

const stepWords = ({message, done, total}) => (total ? `${message} (${count(done)} of ${count(total)})` : message);

// It changes whenever the stage ends, with a result or without.
const lastEnding = (details) => `${details.ended_at.evaluate} ${details.failed_reruns.evaluate?.time}`;

// `registered` has the names of the suites that can be run. Give `show` the submission's details.
export function evaluations(id, registered) {
  const [found, doing] = [h("div.stack.part"), h("p.muted.part", {role: "status"})];
  const drawResults = live(found, (result) => results(id, result));
  const drawDoing = live(doing, (words) => words);
  let latest;
  // What was asked for, until the stage has ended again.
  let asked;

  async function run(typed) {
    const endedBefore = lastEnding(latest);
    await post(`/models/${id}/rerun?${new URLSearchParams({stage: "evaluate", suite: typed.suite, run: latest.run})}`);
    asked = {suite: typed.suite, endedBefore};
    show(latest);
  }
  const runner = form("form.toolbar", run,
    field("Suite", select("suite", registered.map((name) => [name, name]))), h("button", "Run the suite"));
  const element = card("Evaluations", found, runner, doing);

  function show(details) {
    latest = details;
    const step = details.progress.evaluate;
    const isDeployed = details.status === "deployed";
    if (asked && (asked.endedBefore !== lastEnding(details) || !isDeployed)) asked = null;
    drawResults(details.stages.evaluate?.result ?? {});
    const ifIdle = asked ? "Its result will appear here." : rerunFailure(details.failed_reruns.evaluate);
    drawDoing([asked && `You asked for ${asked.suite}. `, step ? stepWords(step) : ifIdle]);
    runner.hidden = !isDeployed || details.kind !== "model" || !registered.length;
    element.hidden = runner.hidden && !found.hasChildNodes();
  }
  return {element, show};
}
