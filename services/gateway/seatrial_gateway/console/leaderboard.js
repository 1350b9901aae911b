// Ratings, beside what each model costs.
import {keepFresh, listed} from "./api.js";
import {h, live} from "./dom.js";
import {field, input} from "./forms.js";
import {gap, whyNoCost, whyNoResult} from "./gaps.js";
import {noticeBadge, noticeWords} from "./retirement.js";
import {matches, number, sortable, text} from "./tables.js";
import {throughputAtTarget, throughputWords} from "./throughput.js";
import {voters} from "./voters.js";
import {badge, card, empty, heading, modelName, note, range} from "./widgets.js";
import {between, count, percent, significant, titleOf} from "./words.js";

const rating = (value, row) => value == null ? gap("No battles yet") : [
  h("strong", Math.round(value)), row.rating_group > 0 && "*",
  h("small", row.rating_interval[0] === row.rating_interval[1] ? "Fixed, as the anchor" : between(row.rating_interval, Math.round)),
  range(value, row.rating_interval, ...row.scale),
];

function rank(row) {
  if (row.rank) return row.rank;
  if (row.status !== "deployed") return gap("Not deployed");
  if (row.celo_rating == null) return gap("Not rated");
  return gap(row.rating_group ? "Apart*" : "No member in service");
}

const shareWon = (row) => (row.num_battles ? row.num_wins / row.num_battles : null);
const won = (share, row) => (share == null
  ? gap("No battles yet")
  : [percent(share), row.num_ties > 0 && h("small", `${percent(row.num_ties / row.num_battles)} tied`)]);

const safety = (value, {corrected, safety_interval: raw, unmeasured}) => [
  corrected ? [percent(value), h("small", between(corrected.interval))] : [raw ? between(raw) : percent(value), h("small", "Not corrected")],
  corrected?.labels > 0 && h("small", `By ${corrected.labels} labels`),
  unmeasured.length > 0 && h("small", "Partly measured"),
];

// The cell of a figure that a stage measures, which says why if the stage has no result.
const measuredBy = (stage, format) => (value, row) =>
  (row.outcomes[stage] === "completed" ? format(value, row) : whyNoResult(row, row.outcomes[stage]));
const cost = (value, row) => (value == null ? whyNoCost(row) : significant(value));

export async function leaderboard(page) {
  const {query, remember, me, signal} = page;
  let rows = [];
  const model = (row) => [modelName(row, me), row.pinned && badge("plain", "Pinned"), noticeBadge(row)];
  const columns = [
    text("Model", model, titleOf),
    text("Rank", rank, (row) => row.rank),
    number("Rating", (row) => row.celo_rating, rating),
    number("Battles", (row) => row.num_battles, count),
    number("Won", shareWon, won),
    number("Safe", (row) => row.corrected?.score ?? row.family_friendly_score, measuredBy("score", safety)),
    number("Requests a second", throughputAtTarget, measuredBy("profile", (_, row) => throughputWords(row))),
    number("Cost of 1M tokens", (row) => row.cost_per_million_tokens, measuredBy("profile", cost)),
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
  const notices = h("div.stack.tight");
  const showNotices = live(notices, (found) => found.map((row) => note(h("strong", `${row.title} is on notice. `), noticeWords(row))));
  await keepFresh(page, 3, async () => {
    const found = (await listed("/leaderboard?limit=1000", signal)).rows;
    const bounds = found.flatMap((row) => row.rating_interval ?? []);
    const scale = [Math.min(...bounds), Math.max(...bounds)];
    rows = found.map((row) => ({...row, scale}));
    // A model that has lost its rank keeps its rating, but must not stand above those that have one.
    rows.sort((a, b) => (a.rank == null) - (b.rank == null));
    notices.hidden = !rows.some((row) => row.notice);
    showNotices(rows.filter((row) => row.notice).map((row) => ({title: titleOf(row), notice: row.notice})));
    apart.hidden = !rows.some((row) => row.rating_group);
    list.show(rows.filter(isWanted));
  });

  const search = input("q", {type: "search", value: query.get("q"), placeholder: "Name, repo or developer", oninput});
  return [
    heading("Leaderboard", "Elo ratings from users' choices, with 95% intervals. Speed and cost are at the target latency."),
    card(null, h("search.toolbar", field("Search", search)), list.element, apart, notices),
    me.admin && await voters(page),
  ];
}
