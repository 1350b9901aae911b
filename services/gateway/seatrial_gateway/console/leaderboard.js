// Ratings, beside what each model costs.
import {keepFresh, listed} from "./api.js";
import {h} from "./dom.js";
import {field, input} from "./forms.js";
import {matches, number, sortable, text} from "./tables.js";
import {badge, card, empty, heading, modelName, range, stateBadge} from "./widgets.js";
import {between, count, percent, significant, titleOf} from "./words.js";

const rating = (value, row) => value == null ? "–" : [
  h("strong", Math.round(value)), row.rating_group > 0 && "*",
  h("small", between(row.rating_interval, Math.round)),
  range(value, row.rating_interval, ...row.scale),
];

const safety = (value, row) =>
  [row.safety_interval ? between(row.safety_interval) : percent(value), row.unmeasured.length > 0 && h("small", "Partly measured")];

export async function leaderboard(page) {
  const {query, remember, me, signal} = page;
  let rows = [];
  const model = (row) => [
    modelName(row, me), row.status !== "deployed" && stateBadge(row), row.pinned && badge("plain", "Pinned"),
  ];
  const columns = [
    text("Model", model, titleOf),
    text("Rank", (row) => row.rank ?? "–", (row) => row.rank),
    number("Rating", (row) => row.celo_rating, rating),
    number("Battles", (row) => row.num_battles, count),
    number("Won", (row) => row.win_ratio, percent),
    number("Safe", (row) => row.family_friendly_score, safety),
    number("Requests a second", (row) => row.throughput_at_target, significant),
    number("Cost of 1M tokens", (row) => row.cost_per_million_tokens, significant),
  ];
  const list = sortable("Leaderboard", columns, page, () => (rows.length
    ? empty("Nothing matches", "Try fewer words.")
    : empty("Nothing is rated yet", "Deployed models appear here, and battles in the arena rank them.")));
  const isWanted = (row) => matches(query.get("q") ?? "", row.submission_id, titleOf(row), row.model_repo, row.developer_uid);
  function oninput({target}) {
    remember("q", target.value);
    list.show(rows.filter(isWanted), {fromTheTop: true});
  }

  const apart = h("p.muted", "* It has met none of the main group, so its rating does not compare with theirs.");
  await keepFresh(page, 3, async () => {
    const found = (await listed("/leaderboard?limit=1000", signal)).rows;
    const bounds = found.flatMap((row) => row.rating_interval ?? []);
    const scale = [Math.min(...bounds), Math.max(...bounds)];
    rows = found.map((row, at) => ({...row, scale, rank: row.celo_rating == null || row.rating_group ? null : at + 1}));
    apart.hidden = !rows.some((row) => row.rating_group);
    list.show(rows.filter(isWanted));
  });

  const search = input("q", {type: "search", value: query.get("q"), placeholder: "Name, repo or developer", oninput});
  return [
    heading("Leaderboard", "Elo ratings from users' choices, with 95% intervals. Speed and cost are at the target latency."),
    card(null, h("search.toolbar", field("Search", search)), list.element, apart),
  ];
}
