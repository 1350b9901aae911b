// Two submissions side by side.
import {get, listed} from "./api.js";
import {fill, h} from "./dom.js";
import {failedCase} from "./evaluations.js";
import {field, section, select} from "./forms.js";
import {number, table, text} from "./tables.js";
import {badge, card, empty, heading, problem} from "./widgets.js";
import {between, percent, plain, significant, titleOf} from "./words.js";

const VERDICTS = {
  a: ["deployed", "A is better"], b: ["deployed", "B is better"], noise: ["plain", "Within noise"], unknown: ["plain", "Cannot tell"],
};
const FORMATS = {evaluation: percent, safety: percent, rating: Math.round};

function figure(it, row) {
  const format = FORMATS[row.group] ?? significant;
  return it ? [format(it.value), it.interval && h("small", between(it.interval, format))] : "–";
}

function changes(all, side) {
  const cases = all.filter((each) => each.passed_by === side);
  const other = side === "a" ? "B" : "A";
  return cases.length > 0 && section(`Only ${side.toUpperCase()} passes (${cases.length})`, true, cases.map((each) => (each.failure
    ? failedCase({...each.failure, id: `${each.failure.id} of ${each.suite}, as ${other} answered`})
    : h("p.muted", `Case ${each.number + 1} of ${each.suite} is in the stored report of ${other}.`))));
}

function comparison(it) {
  if (!it.differences.length) return empty("Nothing to compare yet", "Neither has been measured.");
  return [
    card(null, table("Differences", [
      text("Measure", (row) => [row.name, h("small", plain(row.group))]),
      number("A", (row) => row.a, figure),
      number("B", (row) => row.b, figure),
      text("Verdict", (row) => [badge(...VERDICTS[row.better]), row.note && h("small", row.note)]),
    ], it.differences)),
    it.changes.length > 0 && card("Cases that changed", changes(it.changes, "a"), changes(it.changes, "b")),
  ];
}

export async function compare({query, remember, signal}) {
  const {rows} = await listed("/models/?limit=1000", signal, 1);
  const options = new Map([["", "Choose one"], ...rows.map((row) => [row.submission_id, `${titleOf(row)} (${row.submission_id})`])]);
  for (const id of query.values()) options.set(id, options.get(id) ?? id);
  const result = h("div.stack");

  async function show() {
    const asked = `${query}`;
    const content = query.has("a") && query.has("b")
      ? await get(`/compare?${asked}`, signal).then(comparison, problem)
      : empty("Choose two submissions", "Their evaluations, safety, speed, cost and rating appear side by side.");
    if (asked === `${query}`) fill(result, content);
  }
  function oninput({target}) {
    remember(target.name, target.value);
    show();
  }
  await show();
  const side = (name) => field(`Submission ${name.toUpperCase()}`, select(name, [...options], query.get(name), {oninput}));
  return [
    heading("Compare", "A difference counts only where it is more than noise. Intervals are at 95%."),
    card(null, h("div.pair", side("a"), side("b"))),
    result,
  ];
}
