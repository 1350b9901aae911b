// For admins: who has voted most, and whose votes are voided.
import {get, keepFresh, post} from "./api.js";
import {h, live} from "./dom.js";
import {field, form, input} from "./forms.js";
import {number, table, text} from "./tables.js";
import {card} from "./widgets.js";
import {count, fixed, when} from "./words.js";

const SHOWN_VOTERS = 20;

const nameOf = ({key, user_digest: digest}) => (digest ? `${key}, user ${digest.slice(0, 8)}` : key);

export async function voters(page) {
  const lists = h("div.stack");
  const refresh = async () => draw(await get("/voters", page.signal));
  async function change(action, voter) {
    await post(`/voters/${action}`, voter);
    await refresh();
  }
  const button = (words, action) => (voter) => form("form", () => change(action, {key: voter.key, user_digest: voter.user_digest}),
    h("button", {"aria-label": `${words} ${nameOf(voter)}`}, words));

  const heaviest = [
    text("Voter", nameOf),
    number("Votes", (voter) => voter.votes, count),
    number("Count as", (voter) => voter.weight, (weight) => fixed(weight, 1)),
    text("Action", (voter) => (voter.voided ? h("span.muted", "Voided") : button("Void", "void")(voter))),
  ];
  const voidings = [
    text("Voided", nameOf),
    text("By", (voiding) => voiding.by ?? "Operator"),
    text("Since", (voiding) => when(voiding.time)),
    text("Action", button("Restore", "restore")),
  ];
  const draw = live(lists, (report) => [
    report.voters.length ? table("Voters", heaviest, report.voters.slice(0, SHOWN_VOTERS)) : h("p", "No battle names its voter yet."),
    report.voided.length > 0 && table("Voided voters", voidings, report.voided),
  ]);
  await keepFresh(page, 3, refresh);

  const byName = form("form.stack", (typed) => change("void", {key: typed.key.trim(), user: typed.user || null}),
    h("div.columns",
      field("Key's name", input("key", {required: true, "data-errors": "unknown_voter"})),
      field("End user", input("user"), "Leave it empty to void all of the key's voters.")),
    h("div", h("button", "Void these votes")));
  const about = "Those who have voted most. Voiding takes a voter's past and future votes out of the ratings, until you restore them.";
  return card("Voters", h("p.muted", about), lists, byName);
}
