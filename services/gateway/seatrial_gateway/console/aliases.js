// The list of aliases, and the pieces that all pages about aliases share.
import {directory, get, keepFresh, modelRow} from "./api.js";
import {h} from "./dom.js";
import {checkbox, field, input} from "./forms.js";
import {gap} from "./gaps.js";
import {number, sortable, text} from "./tables.js";
import {badge, card, empty, heading, modelName} from "./widgets.js";
import {when} from "./words.js";

// The codes of the errors that belong beside the field in which a model is named.
export const REFUSALS_OF_A_MODEL = "gate_not_passed worse_than_incumbent unhealthy wrong_status unknown_submission provider_not_allowed";

export const whyField = () => field("Why", input("why", {maxlength: 1000}), "Optional. It is kept in the history.");
export const forceCheckbox = () => checkbox("force", "Even if a suite or a backtest would refuse it", false);

export const mayMove = (alias, me) => me.admin || alias.developer_uid === me.name;
export const shareOf = (canary) => (canary.steps.length ? `Canary at ${canary.steps[canary.step]}%` : "Shadow");

// An alias with a row for each submission that it names.
export function withModels(alias, known) {
  const row = (id) => id && modelRow(id, known);
  const ids = new Set(alias.fallbacks.map((id) => (id === "previous" ? alias.previous : id)));
  const standby = [...ids].filter((id) => id && id !== alias.submission_id).map((id) => ({...row(id), barred: alias.barred[id]}));
  return {...alias, incumbent: row(alias.submission_id), candidate: row(alias.canary?.submission_id), behind: row(alias.previous), standby};
}

export const target = ({incumbent, degraded}, me) => [modelName(incumbent, me), degraded && badge("failed", "Degraded")];

// A developer is not told of a model that is private to another.
export const rollbackTarget = ({behind}, me) => (behind ? modelName(behind, me) : gap(me.admin ? "Nothing" : "Nothing that you may see"));

export async function aliases(page) {
  const {me, signal} = page;
  const list = sortable("Aliases", [
    text("Alias", (row) => h("a", {href: `#/aliases/${row.name}`}, h("strong", row.name)), (row) => row.name),
    text("Points to", (row) => target(row, me)),
    text("On trial", (row) => (row.canary ? [modelName(row.candidate, me), badge("pending", shareOf(row.canary))] : gap("None"))),
    text("Rolls back to", (row) => rollbackTarget(row, me)),
    number("Changed", (row) => Date.parse(row.time), when),
  ], page, () => empty("No aliases yet", "Promote a deployed model, and give your application a name such as prod to call."));
  await keepFresh(page, 2, async () => {
    const [found, known] = await Promise.all([get("/aliases", signal), directory(signal)]);
    list.show(Object.values(found).map((each) => withModels(each, known)));
  });
  const promote = h("a.button.primary", {href: "#/promote"}, "Promote a model");
  return [heading("Aliases", "Names that applications call, which move from one model to the next.", promote), card(null, list.element)];
}
