// The form that submits a model.
import {post} from "./api.js";
import {card, field, form, h} from "./dom.js";

const PROFILES = {s0: "8-bit integers", q4: "4-bit", q4z: "4-bit with zero points", t0: "8-bit floats", none: "as it is"};
const FORMATS = {"": "The repo's template for chat, Chaiverse's for /predict", chat_template: "The repo's chat template", chaiverse: "Chaiverse's templates"};
const PARAMS = {temperature: "1.0", top_p: "1.0", top_k: "40", best_of: "8", max_input_tokens: "1024", max_output_tokens: "64"};

const input = (name, more) => h("input", {name, autocomplete: "off", spellcheck: "false", ...more});
const select = (name, options) => h("select", {name}, options.map(([value, text]) => h("option", {value}, text)));

export function submit({me}) {
  async function send(typed) {
    const given = Object.entries(typed).filter(([, value]) => value.trim());
    const body = Object.fromEntries(given.filter(([name]) => !(name in PARAMS)));
    body.generation_params = Object.fromEntries(given.filter(([name]) => name in PARAMS).map(([name, value]) => [name, +value]));
    if (body.formatter === "chaiverse") body.formatter = {};
    location.hash = `#/models/${(await post("/models/submit", body)).submission_id}`;
  }
  const repo = input("model_repo", {required: true, placeholder: "HuggingFaceTB/SmolLM2-135M-Instruct"});
  const more = h("div.stack",
    field("Revision", input("revision"), "A branch, tag or commit."),
    field("Subfolder", input("subfolder"), "Where in the repo the model is."),
    field("Base model", input("base_repo"), "For an adapter, if it is not the one in its config."),
    field("Adapter", select("merge_adapter", [["", "Serve it beside its base"], ["true", "Merge it, and quantize the whole"]])),
    field("Server", select("dedicated", [["", "Shared with runs of the same weights"], ["true", "Its own"]])),
    field("Reward model", input("reward_repo"), "A classifier that picks the best candidate."),
    field("Hub token", input("hf_auth_token", {type: "password"}), "For a private repo. It is deleted after use."),
    Object.entries(PARAMS).map(([name, placeholder]) => field(name, input(name, {type: "number", step: "any", placeholder}))));
  return [h("h1", "Submit a model"), h("div.narrow", card(null, form("form.stack", send,
    field("Model", repo, "The Hugging Face id or URL of a model or a LoRA adapter."),
    field("Name", input("model_name"), "Optional; for people to read."),
    field("Quantization", select("profile", Object.entries(PROFILES).map(([name, words]) => [name, `${name}: ${words}`]))),
    field("Hardware", select("hardware", me.hardware.map((name) => [name, name]))),
    field("Prompt format", select("formatter", Object.entries(FORMATS))),
    h("details", h("summary", "More options"), more),
    h("div", h("button.primary", "Submit")))))];
}
