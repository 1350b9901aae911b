// One alias, with its canary as it goes.
import {aliasMoves} from "./alias-moves.js";
import {aliasSettings} from "./alias-settings.js";
import {mayMove, rollbackTarget, shareOf, target, withModels} from "./aliases.js";
import {directory, get, keepFresh, modelRow} from "./api.js";
import {h, live} from "./dom.js";
import {gap} from "./gaps.js";
import {reworded} from "./rewording.js";
import {number, table, text} from "./tables.js";
import {chat} from "./talk.js";
import {badge, card, facts, heading, modelName, note} from "./widgets.js";
import {count, percent, plain, seconds, when} from "./words.js";

const ACTIONS = {reassigned: "Developer set", recording_set: "Recording or readers set"};

function trial({canary, progress, incumbent, candidate}, me) {
  const step = (share, at) => h(at < canary.step ? "li.done" : "li", {"aria-current": at === canary.step && "step"}, `${share}%`);
  const sides = progress && [
    {...progress.candidate, model: candidate, role: "On trial"}, {...progress.incumbent, model: incumbent, role: "Incumbent"},
  ];
  return card(shareOf(canary),
    canary.steps.length > 0 && h("ol.steps", {"aria-label": "Share of the traffic"}, [...canary.steps, 100].map(step)),
    progress ? note(reworded(progress.message)) : h("p", modelName(candidate, me)),
    sides && table("Both sides", [
      text("Model", (row) => [modelName(row.model, me), badge("plain", row.role)]),
      number("Requests", (row) => row.requests, count),
      number("Errors", (row) => row.errors, count),
      number("Mean latency", (row) => row.mean_seconds, (mean) => (mean == null ? gap("No reply timed yet") : seconds(mean))),
      number("Thumbs up", (row) => row.thumbs_up, count),
      number("Thumbs down", (row) => row.thumbs_down, count),
    ], sides));
}

function fallbacks(it, me) {
  if (!it.fallbacks.length) return "Nothing: it is turned off";
  if (!it.standby.length) return "Nothing yet";
  const barred = (why) => [badge("failed", "Gets no traffic"), " ", h("small", reworded(why))];
  return it.standby.map((row) => h("div", modelName(row, me), row.barred !== undefined && barred(row.barred)));
}

function recorded({content, sample, keep_days: days}) {
  if (!content) return "No prompts or replies";
  return `${percent(sample)} of prompts and replies, for ${days} ${days === 1 ? "day" : "days"}`;
}

const andAdmins = (names) => (names.length ? `${names.join(", ")}, and the admins` : "The admins");

function currentState(it, me) {
  const mayRead = me.admin || it.readers.includes(me.name);
  const link = (page, words) => h("a", {href: `#/${page}?alias=${it.name}`}, words);
  return card("Now", facts({
    "Points to": target(it, me),
    "Rolls back to": [rollbackTarget(it, me), it.canary && h("div", h("small", "The first rollback only ends the trial."))],
    "Falls back to": fallbacks(it, me),
    "Who may move it": andAdmins(it.developer_uid ? [it.developer_uid] : []),
    "Records": recorded(it.record),
    "Readers": me.admin && andAdmins(it.readers),
    "Traffic": mayRead && h("div.row", link("requests", "Its requests"), link("backtests", "Its backtests")),
    "Call it at": h("code", new URL("v1", location.href).href),
    "As the model": h("code", it.name),
  }));
}

// A request without a name was made with the operator's key, or over NATS.
function moverOf({moved_by: name, reason: {code}}) {
  if (name) return name;
  if (code.endsWith("requested")) return "Operator";
  return /^(canary|step)_/.test(code) ? "Its figures" : "Seatrial";
}

function history(moves, known, me) {
  const model = (id, otherwise) => (id ? modelName(modelRow(id, known), me) : gap(otherwise));
  return card("History", h("small", "Each badge is the model's state now."), table("History", [
    text("Move", (row) => [h("strong", ACTIONS[row.action] ?? plain(row.action)), h("small", when(row.time))]),
    text("Pointed to", (row) => model(row.submission_id, "Nothing")),
    text("On trial", (row) => model(row.canary?.submission_id, "None")),
    text("By", moverOf),
    text("Why", (row) => row.reason.message),
  ], moves));
}

export async function alias(page) {
  const {id, me, signal} = page;
  const [top, canary, now, past] = Array.from({length: 4}, () => h("div.part"));
  const moves = aliasMoves(me, refresh);
  const settings = aliasSettings(me, refresh);
  let [changed, known] = [null, null];
  const drawTop = live(top, (it) => heading(it.name, `An alias, last changed ${when(it.time)}`, mayMove(it, me) && moves.buttons(it)));
  const drawCanary = live(canary, (it) => it.canary && trial(it, me));
  const drawNow = live(now, (it) => currentState(it, me));
  const drawPast = live(past, (rows) => rows && history(rows, known, me));
  let shownRevision = 0;

  async function refresh() {
    const found = await get(`/aliases/${id}`, signal);
    if (changed !== found.time) {
      known = await directory(signal);
      drawPast(mayMove(found, me) && await get(`/aliases/${id}/history`, signal));
      changed = found.time;
    }
    // A poll that began before a move may end after it.
    if (found.revision < shownRevision) return;
    shownRevision = found.revision;
    const it = withModels(found, known);
    drawCanary(it);
    settings.show(it, mayMove(it, me));
    for (const draw of [drawTop, drawNow]) draw({...it, progress: null});
  }
  await keepFresh(page, 1, refresh);
  return [top, moves.box, canary, h("div.columns", now, h("div", chat(id).element)), settings.element, past];
}
