// Turns what was typed into the submit form into a submission's body. A field that does not apply is not in `typed`.
import {fieldError} from "./faults.js";
import {FIELDS, SAMPLING, TEMPLATES, unescaped} from "./words.js";

const TEXTS = [
  "model_repo", "provider", "model", "model_name", "developer_uid", "profile", "hardware", "revision", "subfolder",
  "base_repo", "base_revision", "reward_repo", "hf_auth_token", "hf_token_secret", "visibility", "system_prompt",
];

function filledIn(typed, names, read) {
  return Object.fromEntries(names.filter((name) => typed[name]?.trim()).map((name) => [name, read(typed[name])]));
}

function jsonOf(typed, name, kind, example) {
  if (!typed[name]?.trim()) return undefined;
  const fault = fieldError(name, `${FIELDS[name]} should be JSON, such as ${example}.`);
  let value;
  try {
    value = JSON.parse(typed[name]);
  } catch {
    throw fault;
  }
  if (value?.constructor !== kind) throw fault;
  return value;
}

function labelsOf(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  const pairs = lines.map((line) => unescaped(line).split("="));
  if (pairs.some(([name]) => !name.trim())) throw fieldError("labels", "Each label needs a name before its =.");
  return Object.fromEntries(pairs.map(([name, ...value]) => [name, value.join("=")]));
}

// `name` is `formatter` or `reward_formatter`.
function formatterOf(typed, name) {
  if (typed[name] !== "own") return typed[name] || undefined;
  const templates = Object.keys(TEMPLATES).map((template) => [template, unescaped(typed[`${name}.${template}`])]);
  return {
    ...Object.fromEntries(templates),
    truncate_by_message: `${name}.truncate_by_message` in typed,
    truncation_step: typed[`${name}.truncation_step`] || undefined,
  };
}

const aboutWeights = (typed) => ({
  merge_adapter: "merge_adapter" in typed,
  dedicated: "dedicated" in typed,
  fidelity: "fidelity" in typed,
  calibrate: {yes: true, no: false}[typed.calibrate],
  formatter: formatterOf(typed, "formatter"),
  reward_formatter: formatterOf(typed, "reward_formatter"),
  chat_template_kwargs: jsonOf(typed, "chat_template_kwargs", Object, '{"enable_thinking": false}'),
  ...filledIn(typed, ["max_cached_responses"], Number),
});

export const bodyOf = (typed, suites) => ({
  ...filledIn(typed, TEXTS, String),
  ...(typed.provider ? {} : aboutWeights(typed)),
  suites: suites.filter((name) => `suite ${name}` in typed),
  labels: labelsOf(typed.labels),
  generation_params: {
    ...filledIn(typed, Object.keys(SAMPLING), Number),
    stopping_words: jsonOf(typed, "stopping_words", Array, '["\\n", "User:"]'),
  },
});
