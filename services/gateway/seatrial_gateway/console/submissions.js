// The submissions, to search, filter and sort.
import {keepFresh, listed} from "./api.js";
import {h, live} from "./dom.js";
import {field, form, input, select} from "./forms.js";
import {health} from "./health.js";
import {reworded} from "./rewording.js";
import {matches, number, sortable, text} from "./tables.js";
import {blendLink, card, empty, figures, heading, modelName, submitLink} from "./widgets.js";
import {STATES, count, stateOf, titleOf, when} from "./words.js";

const labelsOf = (row) => Object.entries(row.labels).map((pair) => pair.join("="));
const latest = (row) => (row.health_reason ?? row.reason)?.message ?? (row.status === "pending" ? row.logs[0]?.entry : null);

export async function submissions(page) {
  const {query, remember, me, signal} = page;
  let rows = [];
  const pagesLoaded = () => Number(query.get("loaded")) || 1;
  const columns = [
    text("Model", (row) => [modelName(row, me, {withHealth: false}), labelsOf(row).map((label) => h("span.tag", label))], titleOf),
    text("State", (row) => [health(row), latest(row) && h("small", reworded(latest(row)))], (row) => STATES[stateOf(row)]),
    text("Developer", (row) => row.developer_uid ?? "Operator", (row) => row.developer_uid),
    number("Since", (row) => Date.parse(row.time), when),
  ];
  const list = sortable("Submissions", columns, page, () => (rows.length
    ? empty("Nothing matches", "Try fewer words, or another state.")
    : empty("No submissions yet", "Name a Hugging Face chat model, and follow it here through every stage.")));

  const isWanted = (row) =>
    [null, row.status, stateOf(row)].includes(query.get("state")) &&
    matches(query.get("q") ?? "", row.submission_id, titleOf(row), row.model_repo, row.developer_uid, labelsOf(row));
  function oninput({target}) {
    remember(target.name, target.value);
    list.show(rows.filter(isWanted), {fromTheTop: true});
  }

  const [totals, older] = [h("div"), h("div")];
  const drawTotals = live(totals, figures);
  function loadOlder() {
    remember("loaded", pagesLoaded() + 1);
    return refresh();
  }
  const drawOlder = live(older, (loaded) => loaded && form("form.row", loadOlder,
    h("span.muted", `These are the newest ${count(loaded)}.`), h("button", "Load older ones")));

  async function refresh() {
    const found = await listed("/models/?limit=1000", signal, pagesLoaded());
    rows = found.rows;
    const inState = (state) => count(rows.filter((row) => stateOf(row) === state).length);
    drawTotals(Object.fromEntries(["deployed", "asleep", "pending", "unhealthy", "failed"].map((it) => [STATES[it], inState(it)])));
    drawOlder(found.hasMore && rows.length);
    list.show(rows.filter(isWanted));
  }
  await keepFresh(page, 2, refresh);

  const search = input("q", {type: "search", value: query.get("q"), placeholder: "Name, repo, developer or label", oninput});
  const state = select("state", [["", "Any"], ...Object.entries(STATES)], query.get("state"), {oninput});
  return [
    heading("Submissions", null, blendLink(), submitLink()),
    card(null, totals),
    card(null, h("search.toolbar", field("Search", search), field("State", state)), list.element, older),
  ];
}
