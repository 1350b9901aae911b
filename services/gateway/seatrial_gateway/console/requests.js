// The request log: a search of its records, and one record with its prompt, reply and feedback.
import {get} from "./api.js";
import {fill, h} from "./dom.js";
import {field, form, input, select} from "./forms.js";
import {gap} from "./gaps.js";
import {health} from "./health.js";
import {number, table, text} from "./tables.js";
import {badge, card, empty, facts, heading, note} from "./widgets.js";
import {count, plain, seconds, when} from "./words.js";

const TYPED = {id: "Request id", user: "End user", alias: "Alias", model: "Model", key: "Key's name", text: "Text"};
const CHOICES = {
  status: ["Status", {"": "Any", ok: "Answered", error: "Failed"}],
  feedback: ["Feedback", {"": "With or without", any: "With any", up: "Thumb up", down: "Thumb down", corrected: "Corrected"}],
};
const TIMES = {since: "From", until: "Until"};
const PREVIEW = 80;

const list = (value) => (value == null ? [] : [value].flat());

// A request that the model refused may have anything in place of its messages.
const prompt = ({request}) => list(request?.messages ?? request?.prompt).map((it) => (it?.role ? it : {role: "prompt", content: it}));

function words({content, tool_calls: calls}) {
  const parts = [...list(content), ...list(calls)].map((part) => part?.text ?? part?.function ?? part);
  return parts.map((part) => (typeof part === "string" ? part : JSON.stringify(part))).join("\n");
}

function preview(row) {
  const last = words(prompt(row).at(-1) ?? {});
  return row.request ? last.slice(0, PREVIEW) + (last.length > PREVIEW ? "…" : "") : h("span.muted", "Not kept");
}

const status = (row) => badge(row.status === 200 ? "deployed" : "failed", String(row.status));
const verdict = ({feedback: it}) => it && (it.correction ? "Corrected" : it.thumbs_up ? "Thumb up" : "Thumb down");
const link = (filter, value) => value && h("a", {href: `#/requests?${new URLSearchParams({[filter]: value})}`}, value);
// Only an answered request is sure to name a model that exists.
const healthOf = (row) => row.status === 200 && row.model && [" ", health({submission_id: row.model})];
const moment = (time) => new Date(time).toLocaleString([], {dateStyle: "medium", timeStyle: "medium"});
const message = (title, said) => said && h("div.stack.tight", h("h3", title), h("p.note.reply", words(said)));

const COLUMNS = [
  text("Request", (row) => [h("a", {href: `#/requests/${row.id}`}, moment(row.time)), h("small.id", row.id)]),
  text("Model", (row) => (row.alias ? [row.alias, h("small", row.model, healthOf(row))] : [row.model, healthOf(row)])),
  text("End user", (row) => row.user ?? gap("None was named")),
  text("Status", (row) => [status(row), row.feedback && [" ", badge("plain", verdict(row))], row.vote && [" ", badge("plain", plain(row.vote))]]),
  number("Latency", (row) => row.latency, seconds),
  text("Prompt", preview),
];

async function search({query, remember, signal, me}) {
  const results = h("div.stack");
  let latest;

  async function show(before = [], cursor = null) {
    const filters = [...query].map(([name, value]) => [name, name in TIMES ? new Date(value).toJSON() ?? value : value]);
    const path = (latest = `/requests?${new URLSearchParams(cursor ? [...filters, ["cursor", cursor]] : filters)}`);
    const {requests, next} = await get(path, signal);
    if (path !== latest) return;
    const rows = [...before, ...requests];
    fill(results, rows.length === 0
      ? empty("No request matches", "A new request appears here within 30 seconds.")
      : card(null, table("Requests", COLUMNS, rows), next && form("form", () => show(rows, next), h("button", "Show older requests"))));
  }
  function find(typed) {
    for (const [name, value] of Object.entries(typed)) remember(name, value.trim());
    return show();
  }
  await show();

  const filters = form("form.stack", find,
    h("div.grid",
      Object.entries(TYPED).map(([name, label]) => field(label, input(name, {value: query.get(name)}))),
      Object.entries(CHOICES).map(([name, [label, options]]) => field(label, select(name, Object.entries(options), query.get(name))))),
    h("div.pair", Object.entries(TIMES).map(([name, label]) => field(label, input(name, {type: "datetime-local", value: query.get(name)})))),
    h("div", h("button.primary", "Search")));
  const whose = me.admin ? "Every inference request" : "The requests of the aliases that you were granted";
  return [heading("Requests", `${whose}, newest first.`), card(null, filters), results];
}

async function record({id, signal}) {
  const row = await get(`/requests/${id}`, signal);
  const missing = row.too_large ? "were too large to keep" : "were not recorded, or have expired or been erased";
  return [
    heading("Request", h("span.id", row.id)),
    card(null, facts({
      "When": moment(row.time),
      "Status": [status(row), " ", row.error_code],
      "Alias": link("alias", row.alias),
      "Model": row.model && [link("model", row.model), row.role && ` (${row.role})`, healthOf(row)],
      "Member": row.member,
      "End user": link("user", row.user),
      "Key": link("key", row.key),
      "Route": h("code", row.route),
      "Tokens": `${count(row.prompt_tokens)} in, ${count(row.completion_tokens)} out`,
      "Latency": seconds(row.latency),
      "Battle": link("battle_id", row.battle_id),
      "Vote": row.vote && plain(row.vote),
      "Metadata": row.metadata && h("code", JSON.stringify(row.metadata)),
      "Kept until": row.expires_at && when(row.expires_at),
    })),
    row.request
      ? card("Prompt and reply", prompt(row).map((each) => message(plain(String(each.role)), each)), message("Reply", row.reply))
      : note(`Its prompt and reply ${missing}.`),
    row.feedback && card("Feedback", facts({"Verdict": verdict(row), "Comment": row.feedback.text}), message("Correction", row.feedback.correction)),
  ];
}

export const requests = (page) => (page.id ? record : search)(page);
