// The page that submits a model. With `?from=ID` it begins as that submission was.
import {get} from "./api.js";
import {asSubmitted} from "./as-submitted.js";
import {h} from "./dom.js";
import {draft} from "./drafts.js";
import {form} from "./forms.js";
import {health} from "./health.js";
import {bodyOf} from "./submit-body.js";
import {submitFields} from "./submit-fields.js";
import {blendLink, card, heading, modelLink} from "./widgets.js";
import {titleOf} from "./words.js";

// A new version of a model that is private now begins as private too.
function valuesOf(from) {
  const before = asSubmitted(from.submission);
  const isSettled = Boolean(from.status === "deployed" || from.stages.quantize?.result || before.visibility);
  const chosen = before.visibility === "team" ? "team" : "";
  return {...before, visibility: from.visibility === "private" && isSettled ? "private" : chosen};
}

function origin(from, me) {
  const willBeMine = !from.developer_uid && me.name;
  return [
    "It begins as ", modelLink(from.submission_id, titleOf(from)), " ", health(from), " was submitted, and becomes a new version.",
    willBeMine && " That one has no owner, and this one will be yours.",
  ];
}

export async function submit({me, query, signal}) {
  const unsent = draft();
  const from = query.get("from") && await get(`/models/${encodeURIComponent(query.get("from"))}?logs=false`, signal);
  const before = from?.submission?.kind === "model" ? valuesOf(from) : {};
  const offered = Object.keys(await get("/providers", signal));
  const providers = [...new Set([...offered, before.provider])].filter(Boolean);

  function send(typed) {
    const body = bodyOf(typed, Object.keys(me.suites));
    if (me.admin && before.as_admin && body.developer_uid === before.developer_uid) body.as_admin = true;
    return unsent.submit("/models/submit", body);
  }
  const element = form("form.stack", send, submitFields(before, me, providers), h("div", h("button.primary", "Submit")));
  return [
    heading("Submit a model", from && origin(from, me), !from && blendLink()),
    h("div.narrow", card(null, unsent.attach(element), element)),
  ];
}
