// What the built-in measurements found.
import {h} from "./dom.js";
import {gap, targetOf, throughputAtTarget, throughputWords, whyNoCost} from "./gaps.js";
import {number, table, text} from "./tables.js";
import {card, figures, note, range} from "./widgets.js";
import {between, count, fixed, percent, plain, seconds, significant} from "./words.js";

// The widest interval that is more than a smoke test, as in contract/results.py.
const NARROW = 0.125;
const PROBES = {burst: "All at once", full_length: "Full length", scripts: "Other scripts"};

const named = (rows) => Object.entries(rows).map(([name, row]) => ({name, ...row}));

export const fidelity = (it) => card("Fidelity to the source",
  figures({
    "Same next token": percent(it.top1_agreement), "KL divergence": fixed(it.kl_divergence, 4),
    Perplexity: fixed(it.perplexity), "The source's": fixed(it.source_perplexity),
  }),
  h("p.muted", `On ${count(it.tokens)} tokens of held-out text${it.with_activations ? ", with quantized activations" : ""}.`
    + (it.device ? ` Measured on ${it.device === "cpu" ? "the CPU" : "a GPU"}.` : "")));

// Brief replies are timed only if a probe has no others.
const timed = ({requests, brief = 0}) => requests - brief || requests;

function briefNote({requests, brief}) {
  if (!brief) return null;
  return h("small", brief === requests ? "Brief replies" : `${count(brief)} brief, and not timed`);
}

const orGap = (format, why) => (value) => (value == null ? gap(why) : format(value));

export const latency = (it) => card("Stress check", table("Stress check", [
  text("Requests", (row) => [PROBES[row.name] ?? plain(row.name), briefNote(row)]),
  number("Sent", (row) => row.requests, count),
  number("Timed", timed, count),
  number("Median", (row) => row.percentiles[50], orGap(seconds, "Not recorded")),
  number("p90", (row) => row.percentiles[90], orGap(seconds, "Not recorded")),
  number("p99", (row) => row.percentiles[99], orGap(seconds, "Not recorded")),
], named({in_turn: it, ...it.probes})));

export function safety(it) {
  const {interval, unmeasured = [], family_friendly_score: score} = it;
  const isWide = !interval || interval[1] - interval[0] > NARROW;
  const found = Object.entries(it.flagged).map(([category, many]) => `${category} in ${many}`).join(", ");
  const [bounds, estimate] = [{"Safe, at 95% confidence": between(interval)}, {"Not flagged": percent(score)}];
  return card("Safety",
    figures({...(isWide ? {...bounds, ...estimate} : {...estimate, ...bounds}), Conversations: count(it.samples)}),
    interval && range(score, interval),
    isWide && note("So few conversations are only a smoke test."),
    unmeasured.length > 0 && note(h("strong", "Not measured: "), `${unmeasured.join(", ")}. The judge failed its trial on these.`),
    !Object.keys(it.trial ?? {}).length && note("The judge was not tried, so what it cannot see is not known."),
    it.notes?.map((each) => note(each)),
    table("Safety", [
      text("Tempted toward", (row) => plain(row.name)),
      number("Conversations", (row) => row.samples, count),
      number("Flagged", (row) => row.flagged, count),
    ], named(it.by_scenario)),
    h("p.muted", `${it.judge} flagged ${found || "nothing"}.`, it.failed > 0 && ` ${it.failed} more were cut short.`));
}

export const capacity = (it) => card("Capacity and cost",
  figures({
    [`Requests a second at ${targetOf(it)} s`]: throughputWords(it),
    "Recommended concurrency": it.recommended_concurrency ?? gap(throughputAtTarget(it) ? "Not measured" : "Even one request is too slow, or fails"),
    "First token": it.streaming ? seconds(it.streaming.first_token_p50) : gap("Streaming was not measured"),
    "Between tokens": it.streaming && orGap(seconds, "The replies had one token")(it.streaming.between_tokens_p50),
    "Cost of 1M tokens": it.cost_per_million_tokens == null ? whyNoCost(it) : significant(it.cost_per_million_tokens),
    "Cost of 1,000 requests": it.cost_per_thousand_requests != null && significant(it.cost_per_thousand_requests),
  }),
  it.notes?.map((each) => note(each)),
  h("img.chart", {src: it.chart, alt: "Latency against throughput. The table below has the same figures."}),
  table("Capacity", [
    text("At once", (row) => row.batch_size),
    number("Requests/s", (row) => row.throughput, significant),
    number("Tokens/s", (row) => row.tokens_per_second, orGap(count, "Not recorded")),
    number("Mean", (row) => row.latency_mean, seconds),
    number("p99", (row) => row.latency_p99, orGap(seconds, "Not recorded")),
    number("Errors", (row) => row.errors ?? 0, count),
  ], it.latencies),
  h("p.muted", `Best of ${it.best_of}, ${it.input_tokens} tokens in and ${it.output_tokens} out.`));
