// One submission.
import {directory, get, keepFresh, listed, modelRow, post, request} from "./api.js";
import {submitted} from "./as-submitted.js";
import {h, live} from "./dom.js";
import {evaluations} from "./evaluations.js";
import {log} from "./log.js";
import {opinions} from "./opinions.js";
import {members, neighboursOf, server} from "./provenance.js";
import {capacity, fidelity, latency} from "./results.js";
import {safety} from "./safety.js";
import {summary} from "./summary.js";
import {chat} from "./talk.js";
import {timeline} from "./timeline.js";

// What takes a whole list to find out is asked for less often than the rest.
const LIST_MILLISECONDS = 5000;
const currentPeriod = () => Math.floor(Date.now() / LIST_MILLISECONDS);

// A part of the page that is drawn by itself, so that news in one does not close what is open in another.
function part(draw) {
  const element = h("div.part");
  return {element, show: live(element, (data) => data && draw(data))};
}

// The result of the last call, until the key changes.
function cachedByKey(work) {
  let last = {};
  return async (key) => {
    if (last.key !== key) last = {key, value: await work()};
    return last.value;
  };
}

export async function submission(page) {
  const {id, me, signal} = page;
  const talk = chat(id);
  talk.element.append(opinions(id));
  const lines = log();
  const suites = evaluations(id, Object.keys(me.suites));
  const rerun = (stage, run) => post(`/models/${id}/rerun?${new URLSearchParams({stage, run})}`).then(refresh);
  const parts = {
    summary: part(([it, aliases]) => h("div.stack", summary(it, aliases, me, refresh))),
    timeline: part((it) => timeline(it, rerun)), members: part((rows) => members(rows, me)),
    submitted: part(submitted), server: part(server),
    fidelity: part(fidelity), latency: part(latency), safety: part((it) => safety(it, id)), capacity: part(capacity),
  };
  const chartOf = cachedByKey(async () => {
    const url = URL.createObjectURL(await (await request(`/models/${id}/chart.svg`, {signal})).blob());
    signal.addEventListener("abort", () => URL.revokeObjectURL(url));
    return url;
  });
  const deployed = cachedByKey(async () => (await listed("/models/?status=deployed&limit=1000", signal, 1)).rows);
  const titles = cachedByKey(() => directory(signal));

  async function memberRows(blend) {
    const ids = blend.members.map((each) => ["id", each.submission_id]);
    const [known, states] = await Promise.all([titles(currentPeriod()), get(`/states?${new URLSearchParams(ids)}`, signal)]);
    return blend.members.map((member) => ({...modelRow(member.submission_id, known), ...states[member.submission_id], ...member}));
  }

  async function refresh() {
    const [details, aliases] = await Promise.all([get(`/models/${id}`, signal), get("/aliases", signal)]);
    const {logs, stages, progress, ended_at: _, ...it} = details;
    const found = Object.fromEntries(Object.entries(stages).map(([name, outcome]) => [name, outcome.result]));
    const served = Object.values(aliases).filter((each) => [each.submission_id, each.canary?.submission_id].includes(it.submission_id));
    parts.summary.show([it, served.map((each) => each.name)]);
    talk.open(it.status === "deployed");
    lines.show(logs);
    suites.show(details);
    parts.submitted.show(it.submission);
    if (it.kind === "blend") return parts.members.show(it.submission && await memberRows(it.submission));
    parts.timeline.show({stages, progress, failed_reruns: it.failed_reruns, status: it.status, flow: it.flow, run: it.run});
    parts.fidelity.show(found.fidelity);
    parts.latency.show(found["stress-check"]);
    parts.safety.show(found.score);
    parts.capacity.show(found.profile && {...found.profile, chart: await chartOf(found.profile.summary_uri)});
    const neighbours = it.endpoint ? neighboursOf(it, await deployed(currentPeriod())) : [];
    parts.server.show(found.quantize && {quantize: found.quantize, deploy: found.deploy, neighbours});
  }
  await keepFresh(page, 1, refresh);

  const column = (...names) => h("div.stack", names.map((name) => parts[name]?.element ?? name));
  return [
    parts.summary.element,
    h("div.columns",
      column("timeline", "members", suites.element, "safety", "fidelity"),
      column(talk.element, "submitted", "server", "capacity", "latency")),
    lines.element,
  ];
}
