// Requests, tokens, GPU hours and cost over a period.
import {directory, get, modelRow, request} from "./api.js";
import {fill, h} from "./dom.js";
import {field, form, select} from "./forms.js";
import {gap} from "./gaps.js";
import {number, sortable, text} from "./tables.js";
import {card, empty, figures, heading, modelName} from "./widgets.js";
import {count, fixed} from "./words.js";

const PERIODS = {"1d": "The last day", "7d": "The last 7 days", "30d": "The last 30 days", "90d": "The last 90 days"};
// Each grouping's title, its field in a row, and what it means if that field is empty.
const GROUPS = {
  submission: {title: "Model", key: "submission_id", none: "No model"},
  alias: {title: "Alias", key: "alias", none: "Not through an alias"},
  developer: {title: "Developer", key: "developer_uid", none: "No owner"},
  caller: {title: "Key", key: "caller", none: "No named key"},
  day: {title: "Day", key: "day"},
};
const AMOUNTS = [
  ["Requests", "requests", count], ["Errors", "errors", count], ["Tokens in", "prompt_tokens", count],
  ["Tokens out", "completion_tokens", count], ["GPU hours", "gpu_hours", fixed], ["Cost", "cost", fixed],
];
const DAY = 86_400_000;

function bars({since, until, rows}) {
  const requests = new Map(rows.map((row) => [row.day, row.requests]));
  const days = [];
  for (let at = Date.parse(since.slice(0, 10)); at < Date.parse(until); at += DAY) days.push(new Date(at).toISOString().slice(0, 10));
  const most = Math.max(0, ...requests.values());
  const bar = (day, many = 0) => h("i", {title: `${day}: ${count(many)}`, style: {height: `${(100 * many) / most}%`}});
  return most > 0 && [
    h("div.bars", {role: "img", "aria-label": "Requests by day. Group by day for the figures."}, days.map((day) => bar(day, requests.get(day)))),
    h("div.row.spread", h("small", days[0]), h("small", `Up to ${count(most)} requests a day`), h("small", days.at(-1))),
  ];
}

function groupColumn({title, key, none}, known, me) {
  function cell({[key]: value}) {
    if (!value) return gap(none);
    // A developer gets only the usage of their own models, so they may open each one.
    return key === "submission_id" ? modelName({...modelRow(value, known), developer_uid: me.name}, me) : value;
  }
  return text(title, cell, (row) => row[key]);
}

function breakdown(report, known, page) {
  const groups = report.by.map((name) => groupColumn(GROUPS[name], known, page.me));
  const amounts = AMOUNTS.map(([words, amount, format]) => number(words, (row) => row[amount], (value) => format(value)));
  const list = sortable("Usage", [...groups, ...amounts], page, () =>
    empty("Nothing was used", "Requests and servers' time appear here within a few seconds."));
  list.show(report.rows);
  return list.element;
}

export async function usage(page) {
  const {query, remember, me, signal, showError} = page;
  const grouping = () => [query.get("by") ?? "submission", query.get("then")].filter(Boolean).join(",");
  const path = (by = grouping()) => `/usage?${new URLSearchParams({since: query.get("since") ?? "30d", by})}`;
  const [totals, rows] = [card(null), card(null)];

  async function show() {
    const asked = path();
    const [report, days, known] = await Promise.all([get(asked, signal), get(path("day"), signal), directory(signal)]);
    if (asked !== path()) return;
    fill(totals, figures(Object.fromEntries(AMOUNTS.map(([words, amount, format]) => [words, format(report.total[amount])]))), bars(days));
    fill(rows, breakdown(report, known, page));
  }
  function oninput({target}) {
    remember(target.name, target.value);
    show().then(() => showError(null), showError);
  }
  async function download() {
    const href = URL.createObjectURL(await (await request(`${path()}&format=csv`)).blob());
    signal.addEventListener("abort", () => URL.revokeObjectURL(href));
    h("a", {href, download: "usage.csv"}).click();
  }
  await show();

  const groups = Object.entries(GROUPS).filter(([name]) => me.admin || name !== "caller").map(([name, {title}]) => [name, title]);
  return [
    heading("Usage", me.admin ? "Of all submissions. Days are in UTC." : "Of your submissions. Days are in UTC.",
      form("form", download, h("button", "Download CSV"))),
    h("div.row",
      field("Period", select("since", Object.entries(PERIODS), query.get("since") ?? "30d", {oninput})),
      field("Group by", select("by", groups, query.get("by"), {oninput})),
      field("Then by", select("then", [["", "Nothing"], ...groups], query.get("then"), {oninput}))),
    totals, rows,
  ];
}
