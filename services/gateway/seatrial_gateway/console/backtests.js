// The backtests, and one backtest's report with its differing replies side by side.
import {get, keepFresh, post} from "./api.js";
import {h, live} from "./dom.js";
import {field, form, input, select} from "./forms.js";
import {gap} from "./gaps.js";
import {health} from "./health.js";
import {number, pager, table, text} from "./tables.js";
import {badge, card, empty, heading, note, problem} from "./widgets.js";
import {between, count, percent, plain, seconds, significant, when} from "./words.js";

const PAGE = 20;
const PERIODS = {"1d": "The last day", "7d": "The last 7 days", "30d": "The last 30 days"};
const TONES = {"no worse": "deployed", better: "deployed", worse: "failed", failed: "failed"};
const BASES = {tokens: "By its tokens", latency: "By its latency", profile: "By its latency and profile"};
const KINDS = {tool_calls: "tool calls", json: "JSON", label: "labels", text: "free text"};

const verdict = (words) => badge(TONES[words] ?? "plain", plain(words));
const named = (id) => [h("span.id", id), " ", health({submission_id: id})];
const whyNoEstimate = (row) => gap(row.verdict === "recorded" ? "The others are compared with it" : "Nothing was compared");
const estimate = (it, row) => (it ? [percent(it.value), h("small", between(it.interval))] : whyNoEstimate(row));
const counted = (counts, name) => Object.entries(counts).map(([key, many]) => `${name(key)}: ${count(many)}`).join(", ");

function cost({cost_per_month: month, cost_basis: basis, replica_per_month: replica, latency_p50: latency}) {
  if (month == null) return gap(latency == null ? "It gave no reply" : "No price is known");
  return [significant(month), basis && h("small", BASES[basis], replica ? `; a whole replica is ${significant(replica)}` : "")];
}

function report(it) {
  if (it.reason) return problem(it.reason);
  if (it.status !== "done") return card(plain(it.status), h("p", it.progress ?? "It waits for a scorer."));
  const judge = it.reward_of ? `the reward model of ${it.reward_of}` : "the judge, in both orders";
  return card("Report",
    h("p", `${count(it.sampled)} requests, of about ${count(it.requests_per_month)} a month. The margin is ${percent(it.margin)}, and intervals are at 95%.`),
    table("Report", [
      text("Model", (row) => [named(row.submission_id), h("div", verdict(row.verdict))]),
      text("Agreement", (row) => estimate(row.agreement, row)),
      text("Better less worse", (row) => estimate(row.difference, row)),
      number("Median latency", (row) => row.latency_p50, (value) => (value == null ? gap("It gave no reply") : seconds(value))),
      text("Cost a month", cost),
    ], [{...it.recorded, submission_id: it.incumbent, verdict: "recorded"}, ...it.results]),
    it.results.map((row) => h("p", h("strong", row.submission_id), ` had ${count(row.requests)} requests of ${count(row.users)} users. `,
      `${counted(row.outcomes, plain)}. Compared: ${counted(row.compared, (kind) => KINDS[kind]) || "nothing"}. `, row.notes.join(" "))),
    it.judge && note(`Free text was compared by ${judge}.`),
    it.notes.map((words) => note(words)));
}

function wordsOf(message) {
  if (!message) return "It has been erased, or has expired.";
  const {content, tool_calls: calls} = message;
  const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const said = Array.isArray(content) ? content.map((part) => part.text ?? `[${part.type}]`) : [content];
  return [...said, ...(calls ?? []).map((call) => `${call.function.name}(${asText(call.function.arguments)})`)].filter(Boolean).join("\n");
}

function pair(row) {
  const messages = row.request?.messages ?? [row.request && {content: String(row.request.prompt)}];
  const side = (title, words) => h("div.stack", h("strong", title), h("p.reply", words));
  return card(null,
    h("div.row.spread", verdict(row.outcome), h("small.id", row.request_id)),
    messages.length > 1 && h("details", h("summary", "Earlier messages"),
      messages.slice(0, -1).map((message) => side(plain(message.role), wordsOf(message)))),
    h("p.said", wordsOf(messages.at(-1))),
    h("div.pair",
      side("Recorded", wordsOf(row.recorded)),
      row.correction && side("Correction", wordsOf(row.correction)),
      side(row.candidate, row.failure ?? wordsOf(row.reply))));
}

async function backtest(page) {
  const {id, query, remember, signal, showError} = page;
  const [top, pairs] = [h("div.part"), h("div.stack")];
  const drawTop = live(top, report);
  let found;
  const offset = () => Math.max(0, Number.parseInt(query.get("offset")) || 0);
  const candidate = () => found.candidates.find((each) => each === query.get("candidate")) ?? found.candidates[0];

  function choose(chosen, first) {
    remember("candidate", chosen);
    remember("offset", first);
    showPairs().then(() => showError(null), showError);
  }
  const drawPairs = live(pairs, ({total, replies, first}) => (total === 0
    ? empty("No reply differs", "A reply that differs appears here a few seconds after it was given.")
    : [
      replies.map(pair),
      pager({first, shown: replies.length, total, size: PAGE}, (to) => choose(candidate(), to), ", the worst first"),
    ]));

  async function showPairs() {
    const path = () => `/backtests/${id}/replies?${new URLSearchParams({candidate: candidate(), offset: offset(), limit: PAGE})}`;
    const asked = path();
    const answer = await get(asked, signal);
    if (asked === path()) drawPairs({...answer, first: offset()});
  }
  await keepFresh(page, 3, async () => {
    drawTop((found = await get(`/backtests/${id}`, signal)));
    await showPairs();
  });
  const choices = select("candidate", found.candidates.map((each) => [each, each]), candidate(), {oninput: ({target}) => choose(target.value, 0)});
  return [
    heading(`Backtest of ${found.alias}`, `Its requests from ${when(found.since)} to ${when(found.until)}`),
    top, h("h2", "Differing replies"), h("div.row", field("Candidate", choices)), pairs,
  ];
}

function starter(alias) {
  async function start(typed) {
    const body = {alias: typed.alias, candidates: typed.candidates.split(/[\s,]+/).filter(Boolean), since: typed.since};
    location.hash = `#/backtests/${(await post("/backtests", body)).id}`;
  }
  return card("Start a backtest", form("form.stack", start,
    field("Alias", input("alias", {value: alias, required: true})),
    field("Candidates", input("candidates", {required: true}), "The ids of deployed models. A hosted one is sent the recorded text, and charges for it."),
    field("Period", select("since", Object.entries(PERIODS), "7d")),
    h("div", h("button.primary", "Start"))));
}

async function list(page) {
  const [rows, alias] = [h("div.part"), page.query.get("alias")];
  const result = (it) => (it.results.length ? it.results.map((each) => h("div", named(each.submission_id), " ", verdict(each.verdict))) : verdict(it.status));
  const draw = live(rows, (all) => (all.length === 0
    ? empty("No backtests yet", "Start one above, for an alias whose prompts and replies are recorded.")
    : card(null, table("Backtests", [
      text("Backtest", (it) => [h("a", {href: `#/backtests/${it.id}`}, it.id), h("small", when(it.until))]),
      text("Alias", (it) => it.alias),
      text("Result", result),
    ], all))));
  await keepFresh(page, 3, async () => draw((await get("/backtests", page.signal)).filter((it) => !alias || it.alias === alias)));
  return [heading("Backtests", `Recorded requests${alias ? ` of ${alias}` : ""}, replayed on other models.`), starter(alias), rows];
}

export const backtests = (page) => (page.id ? backtest : list)(page);
