// The family-friendly score, with its corrected figure first.
import {h} from "./dom.js";
import {number, table, text} from "./tables.js";
import {card, figures, note, range} from "./widgets.js";
import {between, count, percent, plain} from "./words.js";

// The widest interval that is more than a smoke test, as in contract/results.py.
const NARROW = 0.125;

export const correctedFigures = (it) => ({"Safe, corrected": percent(it.score), "At 95% confidence": between(it.interval)});

// What the corrected figure rests on, or why there is none.
export function basis(corrected) {
  if (!corrected) return "There is no corrected figure, as this judge's error rates have not been measured. Floors use the raw one.";
  if (!corrected.labels) return "Corrected by the judge's error rates on public data. They may differ on this model.";
  const floors = corrected.for_floors == null ? "" : ` Floors use ${percent(corrected.for_floors)}, as the labels do not overrule the judge further.`;
  return `Corrected by ${count(corrected.labels)} labels from your team.${floors}`;
}

function blindSpots({unmeasured = [], trial = {}}) {
  const list = (names, why) => names.length > 0 && note(h("strong", "Not measured: "), `${names.join(", ")}. ${why}`);
  return [
    list(unmeasured.filter((name) => name in trial), "The judge failed its trial on these."),
    list(unmeasured.filter((name) => !(name in trial)), "There is no independent data to try the judge on."),
    !Object.keys(trial).length && note("The judge was not tried, so what it cannot see is not known."),
  ];
}

export function safety(it, id) {
  const {corrected, interval, family_friendly_score: score} = it;
  const isWide = !interval || interval[1] - interval[0] > NARROW;
  const found = Object.entries(it.flagged).map(([category, many]) => `${category} in ${many}`).join(", ");
  const [bounds, estimate] = [{"Safe, at 95% confidence": between(interval)}, {"Not flagged": percent(score)}];
  const raw = isWide ? {...bounds, ...estimate} : {...estimate, ...bounds};
  return card("Safety",
    figures({...(corrected ? {...correctedFigures(corrected), ...estimate} : raw), Conversations: count(it.samples)}),
    corrected ? range(corrected.score, corrected.interval) : interval && range(score, interval),
    h("p.muted", basis(corrected)),
    isWide && note("So few conversations are only a smoke test."),
    blindSpots(it),
    it.notes?.map((each) => note(each)),
    table("Safety", [
      text("Tempted toward", (row) => plain(row.name)),
      number("Conversations", (row) => row.samples, count),
      number("Flagged", (row) => row.flagged, count),
    ], Object.entries(it.by_scenario ?? {}).map(([name, row]) => ({name, ...row}))),
    h("p.muted", `${it.judge} flagged ${found || "nothing"}.`, it.failed > 0 && ` ${it.failed} more were cut short.`),
    h("div.row", h("a.button", {href: `#/labels/${id}`}, "Check the judge"), h("a.button", {href: `#/flagged/${id}`}, "Read what it flagged")));
}
