// Numbers, times and the platform's names, as people read them.

export const STATES = {
  pending: "In progress", deployed: "Deployed", inactive: "Inactive", failed: "Failed", torndown: "Torn down",
  unhealthy: "Unhealthy", asleep: "Asleep",
};
export const PROFILES = {
  s0: "8-bit integers (s0)", w8a8: "8-bit integers, with activations (w8a8)",
  t0: "8-bit floats (t0)", fp8_block: "8-bit floats in blocks (fp8_block)",
  q4: "4-bit (q4)", q4z: "4-bit with zero points (q4z)", nvfp4: "4-bit floats (nvfp4)",
  none: "Not quantized", auto: "The smallest that stays faithful (auto)",
};
export const SAMPLING = {
  temperature: "Temperature", top_p: "Top p", top_k: "Top k", min_p: "Min p",
  presence_penalty: "Presence penalty", frequency_penalty: "Frequency penalty", repetition_penalty: "Repetition penalty",
  best_of: "Candidates a reply", max_input_tokens: "Most tokens in", max_output_tokens: "Most tokens out",
};
export const TEMPLATES = {
  memory_template: "Persona", prompt_template: "Scenario", user_template: "A user's turn",
  bot_template: "The bot's turn", response_template: "Start of the reply",
};
// What the forms call the fields of the API.
export const FIELDS = {
  model_repo: "Model", model: "Hosted model", model_name: "Name", developer_uid: "Owner", profile: "Quantization", base_repo: "Base model",
  revision: "Revision", subfolder: "Subfolder", base_revision: "Base model's revision", reward_repo: "Reward model", reward_formatter: "Reward model's prompt",
  hf_auth_token: "Hub token", hf_token_secret: "Stored Hub token", formatter: "Prompt", system_prompt: "System prompt",
  chat_template_kwargs: "Template variables", generation_params: "Generation", stopping_words: "Stop at",
  truncate_by_message: "Shorten by whole messages", truncation_step: "Messages dropped at a time", suites: "Evaluations",
  merge_adapter: "Merge the adapter", dedicated: "Server of its own", max_cached_responses: "Spare replies kept",
  fidelity: "Check fidelity", request_id: "Request id", as_admin: "With an admin's rights", submission_id: "Model",
  step_requests: "Requests a step", step_seconds: "Seconds a step",
  ...SAMPLING, ...TEMPLATES,
};

const digitsOf = (digits) => ({minimumFractionDigits: digits, maximumFractionDigits: digits});

export const fixed = (value, digits = 2) => value?.toLocaleString("en", digitsOf(digits)) ?? "–";
export const count = (value) => fixed(value, 0);
export const significant = (value) => value?.toLocaleString("en", {maximumSignificantDigits: 3}) ?? "–";
export const seconds = (value) => (value == null ? "–" : `${significant(value)} s`);
export const percent = (share) => (share == null ? "–" : `${significant(100 * share)}%`);
export const between = (interval, format = percent) => interval?.map((bound) => format(bound)).join(" to ") ?? "–";
export const size = (bytes) => (bytes < 1e9 ? `${fixed(bytes / 1e6, 1)} MB` : `${fixed(bytes / 1e9, 1)} GB`);
export const when = (time) => new Date(time).toLocaleString([], {dateStyle: "medium", timeStyle: "short"});
export const plain = (name) => name[0].toUpperCase() + name.slice(1).replaceAll(/[_-]/g, " ");
export const labelFor = (field) => FIELDS[field] ?? plain(field);

// Its name, or else its repo's with its version. Of another developer's private model, only the id is known.
export function titleOf({submission_id: id, model_name: name, model_repo: repo, kind}) {
  const version = id.match(/_(v\d+)$/)?.[1];
  if (name) return name;
  if (repo) return [repo.split("/").findLast(Boolean), version].join(" ");
  return kind === "blend" ? "Blend" : id;
}

// The gateway says `shared` in place of a name that is another developer's.
export const serverName = ({server, name}) => (server === "shared" ? "a shared server" : server ?? name);

// A deployed model that does not answer is not shown as deployed.
export const stateOf = ({status, health}) => (status === "deployed" && health && health !== "healthy" ? health : status);

// A template on one line, with its line breaks visible.
const ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t", "\\": "\\\\"};
export const escaped = (text) => text.replaceAll(/[\n\r\t\\]/g, (found) => ESCAPES[found]);
export const unescaped = (text) => text.replaceAll(/\\[nrt\\]/g, (found) => JSON.parse(`"${found}"`));
