// Two submissions side by side.
import {get, keepFresh, listed} from "./api.js";
import {h, live} from "./dom.js";
import {failedCase, failuresPath} from "./evaluations.js";
import {section} from "./forms.js";
import {gap, whyNoCost, whyNoResult} from "./gaps.js";
import {modelChoice} from "./model-choice.js";
import {number, table, text} from "./tables.js";
import {badge, card, empty, heading, problem} from "./widgets.js";
import {between, count, percent, plain, significant} from "./words.js";

const VERDICTS = {
  a: ["deployed", "A is better"], b: ["deployed", "B is better"], noise: ["plain", "Within noise"], unknown: ["plain", "Cannot tell"],
};
const FORMATS = {evaluation: percent, safety: percent, rating: Math.round};
const STAGES = {evaluation: "evaluate", fidelity: "fidelity", safety: "score", speed: "profile", cost: "profile"};
// The most changed cases that the gateway lists, for each side and suite.
const MAX_CHANGES = 100;

function whyEmpty({group, name}, side) {
  if (group === "rating") return gap("No battles yet");
  const ended = side.stages[STAGES[group]];
  if (side.busy.includes(STAGES[group])) return gap("Being measured");
  if (!ended?.result) return whyNoResult(side, ended?.outcome);
  if (group === "evaluation") return gap(ended.result.errors?.[name] ? "It could not be run" : "It has not run this suite");
  return group === "cost" ? whyNoCost(ended.result) : gap("Not measured");
}

function figure(it, row, side) {
  const format = FORMATS[row.group] ?? significant;
  return it ? [format(it.value), it.interval && h("small", between(it.interval, format))] : whyEmpty(row, side);
}

// The comparison has only the first failures of a suite. The others are read from the report of the side that failed.
function changedCases(suite, changes, failedBy, letter) {
  const shown = (failure) => failedCase({...failure, id: `${failure.id} of ${suite}, as ${letter} answered`});
  const element = h("div.stack", changes.map((each) => each.failure && shown(each.failure)));
  const missing = changes.filter((each) => !each.failure).map((each) => ["number", each.number]);
  if (missing.length) {
    get(failuresPath(failedBy, suite, [...missing, ["limit", missing.length]])).then(
      ({failures}) => element.append(...failures.map(shown)),
      (error) => element.append(problem(error)));
  }
  const isCapped = changes.length >= MAX_CHANGES;
  return [element, isCapped && h("p.muted", `These are the first ${count(MAX_CHANGES)} of ${suite}. The page of ${letter} has all that it failed.`)];
}

function passedOnlyBy(side, it) {
  const other = side === "a" ? "b" : "a";
  const changes = it.changes.filter((each) => each.passed_by === side);
  const bySuite = [...Map.groupBy(changes, (each) => each.suite)];
  return changes.length > 0 && section(`Only ${side.toUpperCase()} passes (${changes.length})`, true,
    bySuite.map(([suite, cases]) => changedCases(suite, cases, it[other], other.toUpperCase())));
}

function differences({rows, a, b}) {
  if (!rows.length) {
    const isComing = [a, b].some((side) => side.kind === "model" && ["pending", "deployed"].includes(side.status));
    return empty("Nothing to compare yet", isComing ? "The figures appear here as they are measured." : "Neither has been measured.");
  }
  return card(null, table("Differences", [
    text("Measure", (row) => [row.name, h("small", plain(row.group))]),
    number("A", (row) => row.a, (it, row) => figure(it, row, a)),
    number("B", (row) => row.b, (it, row) => figure(it, row, b)),
    text("Verdict", (row) => [badge(...VERDICTS[row.better]), row.note && h("small", row.note)]),
  ], rows));
}

async function readSide(id, signal) {
  const {kind, status, stages, progress} = await get(`/models/${encodeURIComponent(id)}?logs=false`, signal);
  return {kind, status, stages, busy: Object.keys(progress)};
}

export async function compare(page) {
  const {query, remember, signal} = page;
  const [figures, cases] = [h("div.part"), h("div.part")];
  const drawFigures = live(figures, (it) => {
    if (!it) return empty("Choose two submissions", "Their evaluations, safety, speed, cost and rating appear side by side.");
    return it.error ? problem(it.error) : differences(it);
  });
  const drawCases = live(cases, (it) => it?.changes.length > 0 && card("Cases that changed", passedOnlyBy("a", it), passedOnlyBy("b", it)));

  async function read() {
    if (!query.has("a") || !query.has("b")) return {};
    const sides = ["a", "b"].map((name) => readSide(query.get(name), signal));
    const [found, a, b] = await Promise.all([get(`/compare?${query}`, signal), ...sides]);
    return {figures: {rows: found.differences, a, b}, cases: {a: found.a, b: found.b, changes: found.changes}};
  }
  async function refresh() {
    const asked = `${query}`;
    const found = await read().catch(({message, remedy}) => ({figures: {error: {message, remedy}}}));
    if (asked !== `${query}`) return;
    drawFigures(found.figures ?? null);
    drawCases(found.cases ?? null);
  }
  function oninput({target}) {
    remember(target.name, target.value);
    refresh();
  }

  const choices = ["a", "b"].map((name) => modelChoice(`Submission ${name.toUpperCase()}`, name, {chosen: query.get(name), oninput}));
  async function refreshChoices() {
    const {rows} = await listed("/models/?limit=1000", signal, 1);
    for (const choice of choices) choice.show(rows);
  }
  await Promise.all([keepFresh(page, 3, refresh), keepFresh(page, 5, refreshChoices)]);
  return [
    heading("Compare", "A difference counts only where it is more than noise. Intervals are at 95%."),
    card(null, h("div.pair", choices.map((choice) => choice.element))),
    figures, cases,
  ];
}
