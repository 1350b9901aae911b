// Shows a submission or a blend as it was accepted. It walks the record's own fields, so a new field needs no code here.
import {h} from "./dom.js";
import {card, facts} from "./widgets.js";
import {PROFILES, labelFor} from "./words.js";

// What intake adds, and a blend's members, which have a card of their own.
const NOT_SHOWN = ["submission_id", "uid", "kind", "created_seq", "time", "explicit", "members"];
// A hosted model's record has these too, with defaults that mean nothing for it.
const NEED_WEIGHTS = [
  "model_repo", "profile", "hardware", "merge_adapter", "dedicated", "fidelity", "formatter", "max_cached_responses",
];
const WHEN_UNSET = {
  generation_params: "The defaults",
  formatter: "The repo's chat template, and Chaiverse's format for /predict",
};

const isObject = (value) => value?.constructor === Object;
const isEmpty = (value) => value == null || (typeof value === "object" && !Object.keys(value).length);
// Quotes and escapes keep every space and line break visible.
const exactly = (value) => h("code.exact", JSON.stringify(value));
const yesOrNo = (value) => (value ? "Yes" : "No");

export function settings(values) {
  const shown = (value) => (typeof value === "boolean" ? yesOrNo(value) : exactly(value));
  return Object.entries(values ?? {}).map(([name, value]) => h("div", `${labelFor(name)}: `, shown(value)));
}

function valueOf(name, value) {
  if (isEmpty(value)) return WHEN_UNSET[name];
  if (name === "profile") return PROFILES[value] ?? value;
  if (name === "labels") return Object.entries(value).map((pair) => h("div.exact", pair.join("=")));
  if (name === "chat_template_kwargs") return exactly(value);
  if (name.endsWith("formatter") && value === "chat_template") return "The repo's chat template";
  if (typeof value === "boolean") return yesOrNo(value);
  if (isObject(value)) return settings(value);
  if (Array.isArray(value)) return value.map((each) => h("div", isObject(each) ? exactly(each) : each));
  return h("span.exact", value);
}

// Only what the submitter chose. Sending a default would set a limit on OpenAI's routes.
export function asSubmitted(record) {
  if (record.kind === "blend") return record;
  const wasSet = (name) => record.explicit?.includes(name) ?? true;
  const chosen = Object.entries(record.generation_params).filter(([name]) => wasSet(name));
  return {...record, generation_params: Object.fromEntries(chosen), formatter: wasSet("formatter") ? record.formatter : null};
}

export function submitted(record) {
  const isShown = ([name]) => !NOT_SHOWN.includes(name) && !(record.provider && NEED_WEIGHTS.includes(name));
  const fields = Object.entries(asSubmitted(record)).filter(isShown);
  const isModelName = ([name]) => Number(["provider", "model", "model_repo"].includes(name));
  fields.sort((a, b) => isModelName(b) - isModelName(a));
  return card("As submitted", facts(Object.fromEntries(fields.map(([name, value]) => [labelFor(name), valueOf(name, value)]))));
}
