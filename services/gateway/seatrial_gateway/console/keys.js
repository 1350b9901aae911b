// The API keys, with a form to make one.
import {get, keepFresh, post, send} from "./api.js";
import {fill, h} from "./dom.js";
import {field, form, input, select} from "./forms.js";
import {health} from "./health.js";
import {sortable, text} from "./tables.js";
import {badge, card, empty, heading, note} from "./widgets.js";
import {count, fixed} from "./words.js";

const ROLES = {app: "Application", developer: "Developer", admin: "Admin"};
const LIMITS = {
  requests_per_minute: "Requests a minute", tokens_per_minute: "Tokens a minute",
  monthly_tokens: "Tokens a month", monthly_cost: "Cost a month",
};

const used = (amount, budget, format) => (budget ? `${format(amount)} of ${format(budget)}` : format(amount));

function rates({requests_per_minute: requests, tokens_per_minute: tokens}) {
  return [requests && `${count(requests)} requests`, tokens && `${count(tokens)} tokens`].filter(Boolean).join(", ") || "No limit";
}

// An alias has no health of its own. A model's id ends in its version, and a blend's in a date.
function modelsOf({models}) {
  const isSubmission = (name) => /_(v\d+|\d{4}-\d\d-\d\d)$/.test(name);
  return models.length ? models.map((name) => h("div", name, isSubmission(name) && [" ", health({submission_id: name})])) : "None";
}

function expiry({expires_at}) {
  if (!expires_at) return "Never";
  return Date.parse(expires_at) <= Date.now() ? badge("failed", "Expired") : new Date(expires_at).toLocaleString();
}

function newKey(refresh) {
  const shown = h("div.stack", {role: "status"});
  const models = input("models", {required: true});
  const modelsField = field("Models", models, "The aliases and ids that it may call, with commas between them.");
  function oninput({target}) {
    modelsField.hidden = models.disabled = target.value !== "app";
  }
  async function create(typed) {
    const limits = Object.keys(LIMITS).filter((name) => typed[name]).map((name) => [name, Number(typed[name])]);
    const made = await post("/keys", {
      name: typed.name.trim(), role: typed.role, models: typed.models?.split(/[\s,]+/).filter(Boolean),
      expires_at: typed.expires_at ? new Date(typed.expires_at).toISOString() : null, ...Object.fromEntries(limits),
    });
    const secret = input("secret", {readonly: true, value: made.key, onfocus: () => secret.select()});
    fill(shown, field(`The key of ${made.name}`, secret), note("Copy it now. It cannot be shown again."));
    secret.focus();
    await refresh();
  }
  const limit = ([name, words]) => field(words, input(name, {type: "number", min: 0, step: name === "monthly_cost" ? "any" : 1}));
  return card("Make a key", form("form.stack", create,
    h("div.row", field("Name", input("name", {required: true, "data-errors": "name_taken"})), field("Role", select("role", Object.entries(ROLES), "app", {oninput}))),
    modelsField,
    h("div.row", Object.entries(LIMITS).map(limit), field("Expires", input("expires_at", {type: "datetime-local"}))),
    h("div", h("button.primary", "Make the key"))), shown);
}

export async function keys(page) {
  const refresh = async () => list.show(await get("/keys", page.signal));
  async function revoke({name}) {
    if (!confirm(`Revoke the key ${name}? Whatever uses it will be refused within seconds.`)) return;
    await send("DELETE", `/keys/${encodeURIComponent(name)}`);
    await refresh();
  }
  const action = (key) => (key.source === "environment"
    ? h("span.muted", "Set in the environment")
    : form("form", () => revoke(key), h("button", {"aria-label": `Revoke ${key.name}`}, "Revoke")));
  const list = sortable("Keys", [
    text("Name", (key) => h("strong", key.name), (key) => key.name),
    text("Role", (key) => ROLES[key.role], (key) => key.role),
    text("Models", (key) => (key.role === "app" ? modelsOf(key) : "Any that it can see")),
    text("A minute", rates),
    text("Tokens this month", (key) => used(key.tokens_this_month, key.monthly_tokens, count)),
    text("Cost this month", (key) => used(key.cost_this_month, key.monthly_cost, fixed)),
    text("Expires", expiry),
    text("Action", action),
  ], page, () => empty("No named keys yet", "Make one for each application and each developer."));
  await keepFresh(page, 5, refresh);
  return [heading("Keys", "Who may call the gateway, and how much. Months are in UTC."), card(null, list.element), newKey(refresh)];
}
