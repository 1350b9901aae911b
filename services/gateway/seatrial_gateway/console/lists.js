// The submissions and the leaderboard, a page at a time.
import {repeat, request} from "./api.js";
import {badge, card, empty, fixed, h, healthBadge, live, modelLink, percent, table, when} from "./dom.js";

const PAGE = 50;

async function paged(first, {signal, trouble}, draw) {
  const pages = [`${first}?limit=${PAGE}`];
  const body = h("div.stack");
  const turn = (change) => () => (change(), refresh().catch(trouble));
  const update = live(body, ({rows, next, depth}) => [
    draw(rows, depth * PAGE),
    (next || depth > 0) && h("div.row",
      depth > 0 && h("button", {onclick: turn(() => pages.pop())}, "Previous page"),
      next && h("button", {onclick: turn(() => pages.push(next))}, "Next page")),
  ]);
  async function refresh() {
    const page = pages.at(-1);
    const answer = await request(page, {signal});
    const [rows, next] = [Object.entries(await answer.json()), answer.headers.get("Link")?.match(/<(.+?)>/)[1] ?? null];
    if (page === pages.at(-1)) update({rows, next, depth: pages.length - 1});
  }
  await refresh();
  repeat(signal, 2, refresh, trouble);
  return body;
}

const named = (id, row, linked = true) => [linked ? modelLink(id) : id, h("small", row.model_name ?? row.model_repo ?? "A blend")];
const submitLink = () => h("a.button.primary", {href: "#/submit"}, "Submit a model");

export async function submissions(context) {
  const columns = ["Submission", "Status", "Latest|wide", "Developer|wide", "Since|wide|number"];
  const cells = ([id, row]) => [
    named(id, row), [badge(row.status), " ", healthBadge(row)],
    (row.health_reason ?? row.reason)?.message ?? row.logs[0]?.entry ?? "", row.developer_uid ?? "–", when(row.time),
  ];
  const list = await paged("/models/", context, (rows) => rows.length
    ? card(null, table("Submissions", columns, rows.map(cells)))
    : empty("No submissions yet", "Name a Hugging Face chat model, and follow it here through every stage.", submitLink()));
  return [h("h1", "Submissions"), list];
}

function range(row, low, high) {
  const at = (rating) => `${(100 * (rating - low)) / (high - low || 1)}%`;
  const [from, to] = row.rating_interval;
  const bar = h("i", {style: {left: at(from), width: at(low + to - from)}});
  return h("span.range", {"aria-hidden": "true"}, bar, h("b", {style: {left: at(row.celo_rating)}}));
}

export async function leaderboard(context) {
  const columns = ["#|number", "Model", "Rating|number", "|wide", "Battles|number", "Won|wide|number", "Safe|wide|number", "Status|wide"];
  const list = await paged("/leaderboard", context, (rows, before) => {
    if (!rows.length) return empty("Nothing is rated yet", "Deployed models appear here, and battles rank them.", submitLink());
    const bounds = rows.flatMap(([, row]) => row.rating_interval ?? []);
    const cells = ([id, row], index) => [
      row.celo_rating == null || row.rating_group ? "–" : before + index + 1,
      named(id, row, context.me.admin || row.developer_uid === context.me.name),
      [h("strong", fixed(row.celo_rating, 0), row.rating_group > 0 && "*"), h("small", row.rating_interval?.map(Math.round).join(" to "))],
      row.rating_interval && range(row, Math.min(...bounds), Math.max(...bounds)),
      row.num_battles.toLocaleString(), percent(row.win_ratio), percent(row.family_friendly_score),
      [badge(row.status), row.pinned && h("small", "pinned")],
    ];
    const apart = rows.some(([, row]) => row.rating_group) && h("p.muted", "* It has met none of the main group, so its rating does not compare with theirs.");
    return card(null, table("Leaderboard", columns, rows.map(cells)), apart);
  });
  return [h("h1", "Leaderboard"), h("p.muted", "Ratings from users' choices, on the Elo scale, with 95% intervals."), list];
}
