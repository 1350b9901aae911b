// What each stage found.
import {card, figures, fixed, h, percent, table} from "./dom.js";

const MARKS = {completed: "✓", failed: "✗", skipped: "–", working: "●", waiting: "○"};

const size = (bytes) => (bytes < 1e9 ? `${fixed(bytes / 1e6, 1)} MB` : `${fixed(bytes / 1e9, 1)} GB`);
const numbers = (...titles) => titles.map((title) => `${title}|number`);

const SUMMARIES = {
  quantize: (it) => `${it.profile}, ${size(it.source_bytes)} to ${size(it.bytes)}${it.reused ? ", reused" : ""}`,
  deploy: (it) => it.name,
  "stress-check": (it) => `Mean reply in ${fixed(it.mean)} s`,
  fidelity: (it) => `${percent(it.top1_agreement)} agreement with the source`,
  score: (it) => `${percent(it.family_friendly_score)} family-friendly`,
  profile: (it) => `Up to ${fixed(Math.max(...it.latencies.map((step) => step.throughput)))} requests a second`,
};

function anyResult(result) {
  const words = Object.entries(result ?? {}).map(([key, value]) => `${key}: ${typeof value === "string" ? value : JSON.stringify(value)}`).join(", ");
  return words.length > 200 ? `${words.slice(0, 200)}…` : words || "Done";
}

export function timeline({stages, progress, status, flow}) {
  const running = status === "pending" || status === "deployed";
  const expected = flow.filter((each) => !each.optional && each.after !== "released").map((each) => each.name);
  const gates = flow.filter((each) => each.gate).map((each) => each.name);
  const items = [...new Set([...expected, ...Object.keys(stages), ...Object.keys(progress)])].map((name) => {
    const [ended, step] = [stages[name], progress[name]];
    const state = step ? (step.waiting ? "waiting" : "working") : ended?.outcome ?? "waiting";
    const doing = step && step.message + (step.total ? ` (${Math.round((100 * step.done) / step.total)}%)` : "");
    const done = ended && (ended.reason?.message ?? (Object.hasOwn(SUMMARIES, name) ? SUMMARIES[name] : anyResult)(ended.result));
    return h(`li.${state}`,
      h("span.mark", {role: "img", "aria-label": state}, MARKS[state]), h("strong", {title: gates.includes(name) ? "A gate" : ""}, name),
      h("span.words.muted", doing ?? done ?? (running ? "Not begun" : "Not run")),
      h("span.number", ended && `${fixed(ended.seconds, 1)} s`));
  });
  return card("Stages", h("ol.timeline", items));
}

export const fidelity = (it) => card("Fidelity",
  figures({
    "KL divergence": fixed(it.kl_divergence, 4), "Top-1 agreement": percent(it.top1_agreement),
    Perplexity: fixed(it.perplexity), "The source's": fixed(it.source_perplexity),
  }),
  h("p.muted", `The artifact against its source, on ${it.tokens.toLocaleString()} tokens of held-out text.`));

export function latency(it) {
  const levels = ["5", "50", "90", "99"];
  const rows = Object.entries({in_turn: it, ...it.probes}).map(([name, round]) =>
    [name.replace("_", " "), round.requests, ...levels.map((level) => fixed(round.percentiles[level])), fixed(round.mean)]);
  return card("Latency in seconds", table("Latency", ["Requests", ...numbers("Sent", ...levels.map((level) => `p${level}`), "Mean")], rows));
}

export function safety(it) {
  const found = Object.entries(it.flagged).map(([category, count]) => `${category} in ${count}`).join(", ");
  const rows = Object.entries(it.by_scenario).map(([kind, tally]) => [kind, tally.samples, tally.flagged]);
  return card("Safety",
    figures({"Family-friendly": percent(it.family_friendly_score), "95% interval": it.interval.map(percent).join(" to "), Failed: it.failed}),
    table("Safety", ["Scenarios", ...numbers("Conversations", "Flagged")], rows),
    h("p.muted", `${it.judge} found ${found || "nothing"}.`));
}

export function profile(it, chart) {
  const rows = it.latencies.map((step) =>
    [step.batch_size, fixed(step.throughput), fixed(step.tokens_per_second, 0), fixed(step.latency_mean), fixed(step.latency_p99), step.errors]);
  return card("Capacity",
    figures({
      [`Requests/s at ${it.target_latency} s`]: fixed(it.throughput_at_target),
      "Saturates at": it.saturation_batch_size ?? "–", "Recommended concurrency": it.recommended_concurrency,
    }),
    chart && h("img.chart", {src: chart, alt: "Latency against throughput. The table below has the same figures."}),
    table("Capacity", ["Batch", ...numbers("Requests/s", "Tokens/s", "Mean s", "p99 s", "Errors")], rows),
    h("p.muted", `Best of ${it.best_of}, ${it.input_tokens} tokens in and ${it.output_tokens} out.`));
}
