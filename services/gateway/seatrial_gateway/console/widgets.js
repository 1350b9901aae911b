// The pieces that pages are made of.
import {h} from "./dom.js";
import {health} from "./health.js";
import {reworded} from "./rewording.js";
import {titleOf} from "./words.js";

const given = (pairs) => Object.entries(pairs).filter(([, value]) => value != null && value !== false && value !== "");
const definitions = (selector, pairs) =>
  h(selector, given(pairs).map(([name, value]) => h("div", h("dt", name), h("dd", value))));

export const heading = (title, words, ...actions) =>
  h("div.heading", h("div", h("h1", title), words && h("p.muted", words)), h("div.row", actions));
export const card = (title, ...children) => h("section.card.stack", title && h("h2", title), children);
export const empty = (title, words, ...more) => h("div.card.stack.empty", h("h2", title), h("p.muted", words), more);
export const note = (...words) => h("p.note", words);

export function problem({message, remedy}) {
  const advice = reworded(remedy ?? "");
  return h("div.error", {role: "alert"}, h("div", h("p", h("strong", reworded(message))), advice ? h("p", advice) : null));
}

// Large numbers side by side, and plain facts one under another. Pairs without a value are left out.
export const figures = (pairs) => definitions("dl.figures", pairs);
export const facts = (pairs) => definitions("dl.facts", pairs);

export const badge = (tone, words) => h(`span.badge.${tone}`, words);

export const submitLink = () => h("a.button.primary", {href: "#/submit"}, "Submit a model");
export const blendLink = () => h("a.button", {href: "#/blend"}, "Make a blend");
export const modelLink = (id, words = id) => h("a", {href: `#/models/${id}`}, words);

// Its title and its live health, over its id. Only its developer and the admins may open it.
// Leave the health out only where it has a column of its own.
export function modelName(row, me, {withHealth = true} = {}) {
  const [id, title] = [row.submission_id, titleOf(row)];
  const mayOpen = me.admin || row.developer_uid === me.name;
  return h("span.name", mayOpen ? modelLink(id, title) : title, withHealth && [" ", health(row)], title !== id && h("small.id", id));
}

// An interval and its estimate, on a scale from `low` to `high`. The figures always stand beside it.
export function range(value, [from, to], low = 0, high = 1) {
  const at = (each) => `${(100 * (each - low)) / (high - low || 1)}%`;
  const bar = h("i", {style: {left: at(from), width: at(low + to - from)}});
  return h("span.range", {"aria-hidden": "true"}, bar, h("b", {style: {left: at(value)}}));
}
