// The form that makes a blend of deployed models.
import {directory} from "./api.js";
import {h} from "./dom.js";
import {draft} from "./drafts.js";
import {fieldError} from "./faults.js";
import {field, form, input, select} from "./forms.js";
import {modelChoice} from "./model-choice.js";
import {card, empty, heading, submitLink} from "./widgets.js";

const MIN_MEMBERS = 2;
const MAX_MEMBERS = 64;
const VISIBILITIES = {
  "": "The team if every member is, and otherwise private",
  private: "Private: only you, admins and its aliases",
  team: "The whole team",
};

function memberRow(at, models) {
  const choice = modelChoice(`Member ${at + 1}`, `member ${at}`, {required: at < MIN_MEMBERS});
  choice.show(models);
  const weight = input(`weight ${at}`, {type: "number", step: "any", min: 0.000001, max: 1000000, value: 1, required: true});
  return {control: choice.control, weight, element: h("div.member", choice.element, field(`Weight ${at + 1}`, weight))};
}

function membersOf(rows) {
  const chosen = rows.filter(({control}) => control.value);
  for (const {control} of rows) delete control.dataset.errors;
  return chosen.map(({control, weight}, at) => {
    if (chosen.findIndex((row) => row.control.value === control.value) < at) {
      throw fieldError(control.name, "That model is a member already. Raise its weight instead.");
    }
    control.dataset.errors = `members.${at}`;
    return {submission_id: control.value, weight: Number(weight.value)};
  });
}

export async function blend({query, remember, signal}) {
  const unsent = draft("#/blend");
  const title = heading("Make a blend", "It passes each request to one of its members, drawn at random by their weights.");
  const models = [...(await directory(signal)).values()].filter((row) => row.status === "deployed" && row.kind === "model");
  if (models.length < MIN_MEMBERS) return [title, empty("A blend needs two models", "Only deployed ones can be members.", submitLink())];

  const most = Math.min(MAX_MEMBERS, models.length);
  const rows = [];
  const list = h("div.stack");
  const more = h("button", {type: "button", onclick: addAnother}, "Add a member");
  function addRow() {
    rows.push(memberRow(rows.length, models));
    list.append(rows.at(-1).element);
    more.hidden = rows.length >= most;
  }
  function addAnother() {
    addRow();
    remember("members", rows.length);
    rows.at(-1).control.focus();
  }
  while (rows.length < Math.min(most, Math.max(MIN_MEMBERS, Number(query.get("members")) || 0))) addRow();

  const send = (typed) => unsent.submit("/models/submit_blend", {
    submissions: membersOf(rows), model_name: typed.model_name.trim() || undefined, visibility: typed.visibility || undefined,
  });
  const element = form("form.stack", send,
    field("Name", input("model_name"), "Optional. It is the title in lists, and a part of the id."),
    list,
    h("div", more),
    field("Visibility", select("visibility", Object.entries(VISIBILITIES)), "Who may call it. You can change this later."),
    h("div", h("button.primary", "Make the blend")));
  return [title, h("div.narrow", card(null, unsent.attach(element), element))];
}
