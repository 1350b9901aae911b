// What was submitted, and what serves it.
import {h} from "./dom.js";
import {asSubmitted} from "./submit.js";
import {number, table, text} from "./tables.js";
import {card, facts, modelLink, modelName, note} from "./widgets.js";
import {PROFILES, SAMPLING, TEMPLATES, escaped, percent, significant, size, titleOf} from "./words.js";

const MOST_NEIGHBOURS = 8;

const code = (words) => h("code", words);
const lines = (items) => items.length > 0 && items.map((each) => h("div", each));
const settings = (params) => Object.entries(params ?? {}).map(([name, value]) =>
  [`${SAMPLING[name] ?? "Stop at"}: `, code(JSON.stringify(value))]);

function format(formatter) {
  if (typeof formatter !== "object") return formatter ? "The repo's chat template" : "The repo's chat template, and Chaiverse's for /predict";
  return lines(Object.entries(TEMPLATES).map(([name, label]) => [`${label}: `, code(escaped(formatter[name]))]));
}

export function submitted(submission) {
  const it = asSubmitted(submission);
  return card("As submitted", facts({
    Model: it.model_repo, Revision: it.revision, Subfolder: it.subfolder,
    "Base model": it.base_repo, "Reward model": it.reward_repo,
    Quantization: PROFILES[it.profile] ?? it.profile,
    Hardware: it.hardware + (it.dedicated ? ", on a server of its own" : ""),
    Prompt: format(it.formatter),
    "Template variables": Object.keys(it.chat_template_kwargs).length > 0 && code(JSON.stringify(it.chat_template_kwargs)),
    Generation: lines(settings(it.generation_params)) || "The defaults",
    Evaluations: it.suites.join(", "),
    Labels: lines(Object.entries(it.labels).map((pair) => pair.join("="))),
    "Request id": it.request_id && code(it.request_id),
  }));
}

// Runs on one server have endpoints of one origin.
function neighbours(it, deployed) {
  const originOf = (row) => row.endpoint && new URL(row.endpoint).origin;
  const others = deployed.filter((row) => row.submission_id !== it.submission_id && originOf(row) === originOf(it));
  const links = others.slice(0, MOST_NEIGHBOURS).map((row) => modelLink(row.submission_id, titleOf(row)));
  return lines(others.length > links.length ? [...links, `and ${others.length - links.length} more`] : links);
}

export function server({it, found: {quantize, deploy}, deployed}) {
  const {adapter} = quantize;
  const tried = (quantize.tried ?? []).map((each) => `${each.profile}: ${each.refusal ?? "taken"}`);
  return card("Weights and server",
    facts({
      Weights: `${PROFILES[quantize.profile] ?? quantize.profile}, ${size(quantize.bytes)} from ${size(quantize.source_bytes)}`,
      Parameters: quantize.parameters && `${significant(quantize.parameters / 1e6)} million`,
      Commit: quantize.commit && code(quantize.commit.slice(0, 12)),
      Tried: lines(tried),
      Adapter: adapter && `Rank ${adapter.rank}, ${adapter.uri ? "served beside" : "merged into"} ${adapter.base_repo}`,
      Server: deploy?.server ?? deploy?.name,
      GPUs: Object.entries(deploy?.gpu_counts ?? {}).map(([kind, many]) => `${many} × ${kind}`).join(", "),
      "Shared with": neighbours(it, deployed),
    }),
    quantize.notes?.map((each) => note(each)));
}

// `known` has each member's row of the leaderboard, if it is there.
export function members(blend, known, me) {
  const rows = blend.members.map((member, at) => ({...known[at], ...member}));
  const weightOf = (row) => (row.status === "deployed" ? row.weight : 0);
  const total = rows.reduce((sum, row) => sum + weightOf(row), 0);
  return card("Members", table("Members", [
    text("Model", (row) => modelName(row, me)),
    text("Overrides", (row) => lines(settings(row.generation_params)) || "–"),
    number("Share", (row) => weightOf(row) / (total || 1), percent),
  ], rows));
}
