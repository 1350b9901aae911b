// What serves a submission: its weights and its server, or a blend's members.
import {settings} from "./as-submitted.js";
import {h} from "./dom.js";
import {health} from "./health.js";
import {number, table, text} from "./tables.js";
import {card, facts, modelLink, modelName, note} from "./widgets.js";
import {PROFILES, percent, serverName, significant, size, titleOf} from "./words.js";

const MAX_NEIGHBOURS = 8;

const lines = (items) => items.length > 0 && items.map((each) => h("div", each));

// The other deployed models on its server. Runs on one server have endpoints of one origin.
export function neighboursOf(it, deployed) {
  const originOf = (row) => row.endpoint && new URL(row.endpoint).origin;
  const isNeighbour = (row) => it.endpoint && row.submission_id !== it.submission_id && originOf(row) === originOf(it);
  return deployed.filter(isNeighbour).map((row) => ({submission_id: row.submission_id, title: titleOf(row)}));
}

function sharedWith(neighbours) {
  const links = neighbours.slice(0, MAX_NEIGHBOURS).map((row) => [modelLink(row.submission_id, row.title), " ", health(row)]);
  return lines(neighbours.length > links.length ? [...links, `and ${neighbours.length - links.length} more`] : links);
}

export function server({quantize, deploy, neighbours}) {
  const {adapter} = quantize;
  const tried = (quantize.tried ?? []).map((each) => `${each.profile}: ${each.refusal ?? "taken"}`);
  return card("Weights and server",
    facts({
      Weights: `${PROFILES[quantize.profile] ?? quantize.profile}, ${size(quantize.bytes)} from ${size(quantize.source_bytes)}`,
      Parameters: quantize.parameters && `${significant(quantize.parameters / 1e6)} million`,
      Commit: quantize.commit && h("code", quantize.commit.slice(0, 12)),
      Tried: lines(tried),
      Adapter: adapter && `Rank ${adapter.rank}, ${adapter.uri ? "served beside" : "merged into"} ${adapter.base_repo}`,
      Server: deploy && serverName(deploy),
      GPUs: Object.entries(deploy?.gpu_counts ?? {}).map(([kind, many]) => `${many} × ${kind}`).join(", "),
      "Shared with": sharedWith(neighbours),
    }),
    quantize.notes?.map((each) => note(each)));
}

// Each row is a member, with its title and its state if the user may know them.
export function members(rows, me) {
  const weightOf = (row) => (row.status === "deployed" && row.health !== "unhealthy" ? row.weight : 0);
  const total = rows.reduce((sum, row) => sum + weightOf(row), 0);
  return card("Members", table("Members", [
    text("Model", (row) => modelName(row, me)),
    text("Overrides", (row) => (Object.keys(row.generation_params ?? {}).length ? settings(row.generation_params) : "None")),
    number("Weight", (row) => row.weight, significant),
    number("Share now", (row) => weightOf(row) / (total || 1), percent),
  ], rows));
}
