// One submission.
import {directory, get, keepFresh, listed, post, request} from "./api.js";
import {h, live} from "./dom.js";
import {evaluations} from "./evaluations.js";
import {form} from "./forms.js";
import {health} from "./health.js";
import {members, server, submitted} from "./provenance.js";
import {capacity, fidelity, latency, safety} from "./results.js";
import {noticeBadge, noticeWords} from "./retirement.js";
import {chat} from "./talk.js";
import {timeline} from "./timeline.js";
import {badge, card, note, problem} from "./widgets.js";
import {titleOf, when} from "./words.js";

const ACTIONS = {
  pending: ["deactivate"], deployed: ["deactivate", "teardown"], inactive: ["redeploy", "teardown"],
  failed: ["redeploy"], torndown: ["redeploy"],
};
const LABELS = {
  deactivate: "Deactivate", teardown: "Tear down", redeploy: "Redeploy", pin: "Pin", unpin: "Unpin",
  share: "Share with the team", unshare: "Make private",
};
const SHOWN_LINES = 500;

function summary(it, aliases, me, refresh) {
  const id = it.submission_id;
  async function act(_typed, {value: action}) {
    if (["deactivate", "teardown"].includes(action) && !confirm(`Take ${titleOf(it)} out of service?`)) return;
    await post(`/models/${id}/${action}?run=${it.run}`);
    await refresh();
  }
  const isModel = it.kind === "model";
  const isPrivate = it.visibility === "private";
  const actions = [isPrivate ? "share" : "unshare", ...ACTIONS[it.status], ...(me.admin && isModel ? [it.pinned ? "unpin" : "pin"] : [])];
  const about = [it.developer_uid, it.run > 1 && `run ${it.run}`, `since ${when(it.time)}`].filter(Boolean);
  return [
    h("div",
      h("div.row", h("h1", titleOf(it)), h("span", {role: "status"}, health(it)), it.pinned && badge("plain", "Pinned"),
        isPrivate && badge("plain", "Private"), noticeBadge(it),
        aliases.map((name) => h("a.tag", {href: `#/aliases/${name}`}, `Serves ${name}`))),
      h("p.muted", h("span.id", id), about.map((each) => ` · ${each}`))),
    form("form.row", act,
      it.status === "deployed" && h("a.button.primary", {href: `#/promote?id=${id}`}, "Promote"),
      isModel && it.submission && h("a.button", {href: `#/submit?from=${id}`}, "Edit and submit again"),
      h("a.button", {href: `#/compare?a=${id}`}, "Compare"),
      it.trace_url && h("a.button", {href: it.trace_url, target: "_blank", rel: "noreferrer"}, "Open the trace"),
      h("span.grow"),
      actions.map((value) => h("button", {value}, LABELS[value]))),
    it.reason && (it.reason.remedy ? problem(it.reason) : note(it.reason.message)),
    it.notice && note(noticeWords(it)),
    it.health_reason && (it.health === "unhealthy" ? problem(it.health_reason) : note(it.health_reason.message)),
  ];
}

function logLine(line) {
  const fields = Object.entries(line.fields).filter(([, value]) => value != null).map(([name, value]) => ` ${name}=${value}`);
  const time = new Date(line.timestamp).toLocaleTimeString([], {hour12: false});
  return h(`div.${line.level}-line`, h("span.muted", `${time} ${line.service} `), line.entry, h("span.muted", fields));
}

function log() {
  const lines = h("div.logs", {tabindex: 0, role: "region", "aria-label": "Log"});
  const draw = live(lines, (logs) => (logs.length ? logs.map(logLine) : h("span.muted", "Nothing has been logged.")));
  function show(logs) {
    const wasAtTheEnd = lines.scrollHeight - lines.scrollTop - lines.clientHeight < 20;
    draw(logs.slice(-SHOWN_LINES));
    if (wasAtTheEnd) requestAnimationFrame(() => (lines.scrollTop = lines.scrollHeight));
  }
  return {element: card("Log", lines), show};
}

// A part of the page that is drawn by itself, so that news in one does not close what is open in another.
function part(draw) {
  const element = h("div.part");
  return {element, show: live(element, (data) => data && draw(data))};
}

// The result of the last call, until the key changes.
function once(work) {
  let last = {};
  return async (key) => {
    if (last.key !== key) last = {key, value: await work()};
    return last.value;
  };
}

export async function submission(page) {
  const {id, me, signal} = page;
  const talk = chat(id);
  const lines = log();
  const parts = {
    summary: part(([it, aliases]) => h("div.stack", summary(it, aliases, me, refresh))),
    timeline: part(timeline), members: part(([blend, known]) => members(blend, known, me)),
    submitted: part(submitted), server: part(server), evaluations: part(evaluations),
    fidelity: part(fidelity), latency: part(latency), safety: part(safety), capacity: part(capacity),
  };
  const chartOf = once(async () => {
    const url = URL.createObjectURL(await (await request(`/models/${id}/chart.svg`, {signal})).blob());
    signal.addEventListener("abort", () => URL.revokeObjectURL(url));
    return url;
  });
  const deployed = once(async () => (await listed("/models/?status=deployed&limit=1000", signal, 1)).rows);

  async function refresh() {
    const [details, aliases] = await Promise.all([get(`/models/${id}`, signal), get("/aliases", signal)]);
    const {logs, stages, progress, ended_at: _, ...it} = details;
    const found = Object.fromEntries(Object.entries(stages).map(([name, outcome]) => [name, outcome.result]));
    const served = Object.values(aliases).filter((each) => [each.submission_id, each.canary?.submission_id].includes(it.submission_id));
    parts.summary.show([it, served.map((each) => each.name)]);
    talk.open(it.status === "deployed");
    lines.show(logs);
    if (it.kind === "blend") {
      if (!it.submission) return;
      const known = await directory(signal);
      return parts.members.show([it.submission, it.submission.members.map((each) => known.get(each.submission_id))]);
    }
    parts.timeline.show({stages, progress, status: it.status, flow: it.flow});
    parts.submitted.show(it.submission);
    parts.evaluations.show(found.evaluate);
    parts.fidelity.show(found.fidelity);
    parts.latency.show(found["stress-check"]);
    parts.safety.show(found.score);
    parts.capacity.show(found.profile && {...found.profile, chart: await chartOf(found.profile.summary_uri)});
    parts.server.show(found.quantize && {it, found, deployed: it.endpoint ? await deployed(it.endpoint) : []});
  }
  await keepFresh(page, 1, refresh);

  const column = (...names) => h("div.stack", names.map((name) => parts[name]?.element ?? name));
  return [
    parts.summary.element,
    h("div.columns",
      column("timeline", "members", "evaluations", "safety", "fidelity"),
      column(talk.element, "submitted", "server", "capacity", "latency")),
    lines.element,
  ];
}
