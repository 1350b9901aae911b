// The top of a submission's page: its name and state, what can be done with it, and what is wrong.
import {post} from "./api.js";
import {h} from "./dom.js";
import {form} from "./forms.js";
import {health} from "./health.js";
import {noticeBadge, noticeWords} from "./retirement.js";
import {reworded} from "./rewording.js";
import {badge, note, problem} from "./widgets.js";
import {titleOf, when} from "./words.js";

const ACTIONS = {
  pending: ["deactivate"], deployed: ["deactivate", "teardown"], inactive: ["redeploy", "teardown"],
  failed: ["redeploy"], torndown: ["redeploy"],
};
const LABELS = {
  deactivate: "Deactivate", teardown: "Tear down", redeploy: "Redeploy", pin: "Pin", unpin: "Unpin",
  share: "Share with the team", unshare: "Make private",
};

export function summary(it, aliases, me, refresh) {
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
    it.reason && (it.reason.remedy ? problem(it.reason) : note(reworded(it.reason.message))),
    it.notice && note(noticeWords(it)),
    it.health_reason && (it.health === "unhealthy" ? problem(it.health_reason) : note(reworded(it.health_reason.message))),
  ];
}
