// A run's stages, the built-in ones and anyone else's.
import {h} from "./dom.js";
import {form} from "./forms.js";
import {reworded} from "./rewording.js";
import {card} from "./widgets.js";
import {between, percent, plain, seconds, serverName, significant, size} from "./words.js";

const MARKS = {completed: "✓", failed: "✗", skipped: "–", working: "●", waiting: "○"};
const MAX_CHARACTERS = 200;

function anyResult(result) {
  const shown = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const words = Object.entries(result).map(([key, value]) => `${key}: ${shown(value)}`).join(", ");
  return words.length > MAX_CHARACTERS ? `${words.slice(0, MAX_CHARACTERS)}…` : words;
}

const suites = (it) => Object.entries(it.suites ?? {}).map(([name, suite]) => `${name}: ${suite.passed} of ${suite.cases}`);
const raw = (it) => (it.interval ? between(it.interval) : percent(it.family_friendly_score));
const safe = (it) => (it.corrected ? `${percent(it.corrected.score)} (${between(it.corrected.interval)})` : raw(it));
const peak = (it) => Math.max(...it.latencies.map((step) => step.throughput));

// Each one's title, and its result in a line.
const KNOWN = new Map(Object.entries({
  quantize: ["Quantize", (it) => `${size(it.source_bytes)} to ${size(it.bytes)}${it.reused ? ", reused" : ""}`],
  fidelity: ["Check fidelity", (it) => `${percent(it.top1_agreement)} agreement with the source`],
  deploy: ["Start serving", (it) => `On ${serverName(it)}`],
  "stress-check": ["Stress check", (it) => `A reply in ${seconds(it.mean)}`],
  evaluate: ["Evaluate", (it) => suites(it).join(", ") || "No suite was chosen"],
  score: ["Score safety", (it) => `${safe(it)} safe${it.unmeasured?.length ? ", partly measured" : ""}`],
  profile: ["Measure capacity", (it) => `Up to ${significant(peak(it))} requests a second`],
  teardown: ["Tear down", () => ""],
}));

export const rerunFailure = (outcome) => outcome && `The last rerun failed, so the earlier result stands. ${reworded(outcome.reason.message)}`;

// `rerun` asks for a stage to be run again.
export function timeline({stages, progress, failed_reruns: failures, status, flow, run}, rerun) {
  const [outcomes, steps, failed] = [stages, progress, failures].map((each) => new Map(Object.entries(each)));
  const expected = flow.filter((each) => !each.optional && each.after !== "released").map((each) => each.name);
  const gates = flow.filter((each) => each.gate).map((each) => each.name);
  const repeatable = flow.filter((each) => each.repeatable && status === "deployed").map((each) => each.name);
  const items = [...new Set([...expected, ...outcomes.keys(), ...steps.keys()])].map((name) => {
    const [ended, step] = [outcomes.get(name), steps.get(name)];
    const [title, summarise] = KNOWN.get(name) ?? [plain(name), anyResult];
    const state = step ? (step.waiting ? "waiting" : "working") : ended?.outcome ?? "waiting";
    const doing = step && step.message + (step.total ? ` (${percent(step.done / step.total)})` : "");
    const done = ended && (ended.reason ? reworded(ended.reason.message) : (ended.result && summarise(ended.result)) || "Done");
    const again = h("button.small", {"aria-label": `Run again: ${title}`}, "Run again");
    return h(`li.${state}`,
      h("span.mark", {role: "img", "aria-label": state}, MARKS[state]),
      h("span", h("strong", title), gates.includes(name) && h("span.tag", "Gate")),
      h("span.number.muted", ended && seconds(ended.seconds)),
      h("span.words.muted", doing ?? done ?? (["pending", "deployed"].includes(status) ? "Not begun" : "Not run"),
        failed.has(name) && h("div", h("strong", rerunFailure(failed.get(name))))),
      ended && !step && repeatable.includes(name) && form("form.again", () => rerun(name, run), again));
  });
  return card("Stages", h("ol.timeline", items));
}
