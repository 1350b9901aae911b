// The fields of the submit form. `before` holds the values that they begin with.
import {h} from "./dom.js";
import {checkbox, field, input, onlyWhen, section, select, textarea} from "./forms.js";
import {FIELDS, PROFILES, SAMPLING, TEMPLATES, escaped} from "./words.js";

const VISIBILITIES = {
  "": "The team if its weights are public, and otherwise private",
  private: "Private: only its owner, admins and its aliases",
  team: "The whole team",
};
const FORMATS = {
  formatter: {
    "": "The repo's chat template, and Chaiverse's format for /predict",
    chat_template: "The repo's chat template on every route",
    own: "My own templates",
  },
  reward_formatter: {"": "The prompt that the model read", chat_template: "Its repo's chat template", own: "My own templates"},
};
const CALIBRATED = ["q4", "q4z", "nvfp4", "w8a8", "auto"];
const CALIBRATIONS = {"": "As the hardware's profile says", yes: "Yes", no: "No"};
const LOCAL_SAMPLING = ["best_of", "max_input_tokens"];
const REVISION = {title: "Give the name of a branch, a tag or a commit, without spaces."};

const line = (before, name, hint, more) => field(FIELDS[name], input(name, {value: before[name], ...more}), hint);
const pair = (...fields) => h("div.pair", fields);

// `name` is `formatter` or `reward_formatter`, and `titled` makes the label of each of its fields.
function formatterFields(name, label, titled, before, usual) {
  const hasOwn = before[name]?.constructor === Object;
  const start = hasOwn ? before[name] : usual;
  const format = select(name, Object.entries(FORMATS[name]), hasOwn ? "own" : before[name] ?? "");
  const template = ([part, words]) => field(titled(words), input(`${name}.${part}`, {class: "code", value: escaped(start[part])}));
  const step = input(`${name}.truncation_step`, {type: "number", min: 1, placeholder: 1, value: start.truncation_step});
  return [
    field(label, format),
    onlyWhen(format, (value) => value === "own",
      h("p.muted", "Write \\n for a line break. The fields are {bot_name}, {user_name}, {memory}, {prompt} and {message}."),
      Object.entries(TEMPLATES).map(template),
      checkbox(`${name}.truncate_by_message`, titled("Shorten a long history by whole messages"), start.truncate_by_message),
      field(titled(FIELDS.truncation_step), step, "With 16 or so, a long conversation's beginning stays cached for several turns.")),
  ];
}

function promptSection(before, me, ifLocal) {
  const variables = Object.keys(before.chat_template_kwargs ?? {}).length ? JSON.stringify(before.chat_template_kwargs) : "";
  return section("Prompt", Boolean(before.system_prompt || before.formatter || variables),
    field(FIELDS.system_prompt, textarea("system_prompt", before.system_prompt, {rows: 3}), "For requests that bring none of their own."),
    ifLocal(
      formatterFields("formatter", "Format", (words) => words, before, me.formatter),
      field(FIELDS.chat_template_kwargs, input("chat_template_kwargs", {class: "code", value: variables}),
        'For the repo\'s template, in JSON, such as {"enable_thinking": false}.')));
}

function generationSection(chosen, usual, ifLocal) {
  function setting([name, label]) {
    const control = field(label, input(name, {type: "number", step: "any", value: chosen[name], placeholder: usual[name]}));
    return LOCAL_SAMPLING.includes(name) ? ifLocal(control) : control;
  }
  const stops = {class: "code", value: JSON.stringify(chosen.stopping_words), placeholder: JSON.stringify(usual.stopping_words)};
  return section("Generation", Object.keys(chosen).length > 0,
    h("p.muted", "What you set applies to every route. What you leave empty has the value shown on /predict, and is left to the request on OpenAI's routes."),
    h("div.grid", Object.entries(SAMPLING).map(setting)),
    field(FIELDS.stopping_words, input("stopping_words", stops), "A JSON list of texts. With [], no text ends a reply."));
}

function sourceSection(before, me) {
  // An uploaded token served the first run only, and is gone by now.
  const stored = /^upload-[0-9a-f]{32}$/.test(before.hf_token_secret) ? null : before.hf_token_secret;
  const isOpen = ["revision", "subfolder", "base_repo", "merge_adapter", "hf_token_secret"].some((name) => before[name]);
  return section("Source", isOpen,
    pair(line(before, "revision", "A branch, tag or commit.", REVISION), line(before, "subfolder", "Where in the repo the model is.")),
    pair(line(before, "base_repo", "For an adapter, if it is not the one in its config."), line(before, "base_revision", null, REVISION)),
    checkbox("merge_adapter", "Merge an adapter into its base, and quantize the whole", before.merge_adapter),
    line(before, "hf_auth_token", "For a private repo. It is deleted after use.", {type: "password"}),
    me.admin && line(before, "hf_token_secret", "The name of a token that an operator has stored.",
      {value: stored, title: "A stored token's name has up to 40 lower-case letters, digits and dashes."}));
}

function servingSection(before, me, profile) {
  const isOpen = before.fidelity === false || before.calibrate != null
    || ["reward_repo", "reward_formatter", "dedicated", "max_cached_responses"].some((name) => before[name]);
  const calibration = select("calibrate", Object.entries(CALIBRATIONS), {true: "yes", false: "no"}[before.calibrate]);
  return section("Serving", isOpen,
    line(before, "reward_repo", "A classifier that picks the best candidate."),
    formatterFields("reward_formatter", FIELDS.reward_formatter, (words) => `${words} (reward model)`, before, me.formatter),
    line(before, "max_cached_responses", "Unused candidates that answer a repeated request at once.", {type: "number", min: 0, placeholder: 0}),
    onlyWhen(profile, (value) => CALIBRATED.includes(value), field("Calibrate", calibration)),
    checkbox("fidelity", "Check its fidelity to the source", before.fidelity ?? true),
    checkbox("dedicated", "Give it a server of its own", before.dedicated));
}

function suiteFields(before, suites) {
  function suite([name, isRequired]) {
    const isChosen = isRequired || before.suites?.includes(name);
    return checkbox(`suite ${name}`, isRequired ? `${name} (required)` : name, isChosen, {disabled: isRequired});
  }
  return Object.keys(suites).length > 0 && h("fieldset", h("legend", "Evaluations"), h("div.row", Object.entries(suites).map(suite)));
}

function labelsSection(labels = {}) {
  const text = Object.entries(labels).map((label) => escaped(label.join("="))).join("\n");
  return section("Labels", Boolean(text), field("Labels", textarea("labels", text, {class: "code"}), "One key=value on each line."));
}

// `providers` are the names of those whose hosted models the user may submit.
export function submitFields(before, me, providers) {
  const places = [["", "Here, from its weights"], ...providers.map((name) => [name, `At the provider ${name}`])];
  const provider = select("provider", places, before.provider);
  const ifLocal = (...fields) => onlyWhen(provider, (value) => !value, fields);
  const profile = select("profile", Object.entries(PROFILES), before.profile);
  const hardware = select("hardware", me.hardware.map((name) => [name, name]), before.hardware);
  const repo = {required: true, placeholder: "HuggingFaceTB/SmolLM2-135M-Instruct", value: before.provider ? "" : before.model_repo};
  return [
    providers.length > 0 && field("Where it runs", provider),
    ifLocal(line(before, "model_repo", "The Hugging Face id or URL of a model or a LoRA adapter.", repo)),
    onlyWhen(provider, Boolean, line(before, "model", "The provider's name for it.", {required: true})),
    line(before, "model_name", "Optional. It is the title in lists."),
    me.admin && line(before, "developer_uid", "The name of the developer whose model it is. Leave it empty to own it yourself."),
    ifLocal(pair(field(FIELDS.profile, profile), field("Hardware", hardware))),
    field("Visibility", select("visibility", Object.entries(VISIBILITIES), before.visibility), "Who may call it. You can change this later."),
    suiteFields(before, me.suites),
    promptSection(before, me, ifLocal),
    generationSection(before.generation_params ?? {}, me.generation_params, ifLocal),
    ifLocal(sourceSection(before, me), servingSection(before, me, profile)),
    labelsSection(before.labels),
  ];
}
