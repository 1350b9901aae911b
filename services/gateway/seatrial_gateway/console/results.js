// What the built-in measurements found.
import {h} from "./dom.js";
import {gap, whyNoCost} from "./gaps.js";
import {number, table, text} from "./tables.js";
import {targetOf, throughputAtTarget, throughputWords} from "./throughput.js";
import {card, figures, note} from "./widgets.js";
import {count, fixed, percent, plain, seconds, significant} from "./words.js";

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
