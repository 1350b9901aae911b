// One submission, kept current by its event stream.
import {get, post, repeat, request, watch} from "./api.js";
import {badge, card, form, h, live, modelLink, problem, table, when} from "./dom.js";
import {fidelity, latency, profile, safety, timeline} from "./results.js";
import {conversation} from "./talk.js";

const ACTIONS = {
  pending: ["deactivate"], deployed: ["deactivate", "teardown"], inactive: ["redeploy", "teardown"], failed: ["redeploy"], torndown: ["redeploy"],
};
const LABELS = {deactivate: "Deactivate", teardown: "Tear down", redeploy: "Redeploy", pin: "Pin", unpin: "Unpin"};
const SHOWN_LINES = 500;

function heading(it, me, refresh) {
  const id = it.submission_id;
  async function act(_typed, {value: action}) {
    if (["deactivate", "teardown"].includes(action) && !confirm(`Take ${id} out of service?`)) return;
    await post(`/models/${id}/${action}`);
    await refresh();
  }
  const actions = [...ACTIONS[it.status], ...(me.admin && it.kind === "model" ? [it.pinned ? "unpin" : "pin"] : [])];
  const facts = [it.model_name, it.model_repo ?? "A blend", it.developer_uid, ...Object.entries(it.labels).map((pair) => pair.join("=")), it.run > 1 && `run ${it.run}`, `since ${when(it.time)}`];
  return [
    h("div.row", h("h1", id), h("span", {role: "status"}, badge(it.status)), it.health && badge(it.health), it.pinned && badge("pinned"),
      form("form.row.end", act,
        it.trace_url && h("a.button", {href: it.trace_url, target: "_blank", rel: "noreferrer"}, "Open the trace"),
        actions.map((value) => h("button", {value}, LABELS[value])))),
    h("p.muted", facts.filter(Boolean).join(" · ")),
    it.reason && (it.reason.remedy ? problem(it.reason) : h("p", it.reason.message)),
    it.health_reason && problem(it.health_reason),
  ];
}

function members(blend) {
  const total = blend.members.reduce((sum, each) => sum + each.weight, 0);
  const rows = blend.members.map((each) =>
    [modelLink(each.submission_id), JSON.stringify(each.generation_params ?? {}), `${Math.round((100 * each.weight) / total)}%`]);
  return card("Members", table("Members", ["Model", "Overrides", "Share|number"], rows));
}

function logLine(line) {
  const fields = Object.entries(line.fields).filter(([, value]) => value != null).map(([name, value]) => ` ${name}=${value}`);
  const time = new Date(line.timestamp).toLocaleTimeString([], {hour12: false});
  return h(`div.${line.level}-line`, h("span.muted", `${time} ${line.service} `), line.entry, h("span.muted", fields));
}

export async function submission({id, me, signal, trouble}) {
  const [top, stages, results] = [h("div.stack"), h("div.stack"), h("div.columns")];
  const lines = h("div.logs.scroll", {tabindex: 0, role: "region", "aria-label": "Log"});
  const talk = conversation(async (body, say) => say((await post(`/models/${id}/chat`, body)).model_output));
  const closed = h("p.muted", "Only a deployed model answers.");
  const drawTop = live(top, (it) => heading(it, me, refresh));
  const drawStages = live(stages, (it) => (it.kind === "blend" ? members(it.submission) : timeline(it)));
  const drawLines = live(lines, (logs) => (logs.length ? logs.map(logLine) : h("span.muted", "Nothing has been logged.")));
  const drawResults = live(results, ([found, chart]) => [
    h("div.stack", found.fidelity && fidelity(found.fidelity), found["stress-check"] && latency(found["stress-check"]), found.score && safety(found.score)),
    found.profile && h("div.stack", profile(found.profile, chart)),
  ]);
  let [charted, chart, stale] = [null, null, false];
  signal.addEventListener("abort", () => URL.revokeObjectURL(chart));

  async function refresh() {
    const {logs, ...it} = await get(`/models/${id}`, signal);
    const found = Object.fromEntries(Object.entries(it.stages).map(([name, outcome]) => [name, outcome.result]));
    if (found.profile && charted !== found.profile.summary_uri) {
      chart = URL.createObjectURL(await (await request(`/models/${id}/chart.svg`, {signal})).blob());
      charted = found.profile.summary_uri;
    }
    const atTheEnd = lines.scrollHeight - lines.scrollTop - lines.clientHeight < 20;
    drawTop({...it, stages: null, progress: null});
    drawStages(it);
    drawResults([found, chart]);
    drawLines(logs.slice(-SHOWN_LINES));
    if (atTheEnd) requestAnimationFrame(() => (lines.scrollTop = lines.scrollHeight));
    results.hidden = !results.textContent;
    [talk.composer.hidden, closed.hidden] = [it.status !== "deployed", it.status === "deployed"];
  }
  async function refreshIfStale() {
    if (!stale) return;
    stale = false;
    try {
      await refresh();
    } catch (error) {
      stale = true;
      throw error;
    }
  }
  await refresh();
  watch(id, signal, () => (stale = true));
  repeat(signal, 0.5, refreshIfStale, trouble);
  return [top, h("div.columns", stages, card("Chat", talk.top, talk.composer, closed)), results, card("Log", lines)];
}
