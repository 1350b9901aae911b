// The form that points an alias at a model. `?id=` and `?as=` fill it in.
import {forceCheckbox, mayMove, REFUSALS_OF_A_MODEL, shareOf, target, whyField, withModels} from "./aliases.js";
import {directory, get, keepFresh, send} from "./api.js";
import {h, live} from "./dom.js";
import {fieldError} from "./faults.js";
import {checkbox, field, form, input, onlyWhen, select} from "./forms.js";
import {modelChoice} from "./model-choice.js";
import {badge, card, empty, facts, heading, modelLink, modelName, submitLink} from "./widgets.js";

const WAYS = {canary: "In steps, as a canary", now: "All at once", shadow: "As a shadow, whose replies are dropped"};
const SENT_AS_TYPED = ["submission_id", "why", "developer_uid", "canary", "step_requests", "step_seconds"];

function trialFields() {
  const way = select("way", Object.entries(WAYS), "canary");
  const steps = input("canary", {
    value: "5, 25, 50",
    required: true,
    pattern: "[ ,%]*\\d[\\d ,%]*",
    title: "Steps should be whole percentages, such as 5, 25, 50.",
  });
  return h("fieldset.stack",
    field("How", way, "A canary that has more errors, is slower or is liked less rolls itself back."),
    onlyWhen(way, (value) => value === "canary", h("div.grid",
      field("Steps", steps, "Percentages of traffic."),
      field("Requests a step", input("step_requests", {type: "number", min: 1, placeholder: 200}), "At least."),
      field("Seconds a step", input("step_seconds", {type: "number", min: 0, step: "any", placeholder: 60}), "At least."))));
}

function currentState(alias, me) {
  return h("div.note", facts({
    "Points to": target(alias, me),
    "On trial": alias.canary && [modelName(alias.candidate, me), badge("pending", shareOf(alias.canary))],
    "Begun by": alias.begunBy,
  }));
}

// The pages on which a refusal's remedy is followed.
function modelLinks({id, incumbent}, me) {
  const mayCompare = incumbent && incumbent.submission_id !== id && (me.admin || incumbent.developer_uid === me.name);
  return id ? h("div.row",
    modelLink(id, "Open the model"),
    mayCompare && h("a", {href: `#/compare?a=${id}&b=${incumbent.submission_id}`}, "Compare it with the incumbent")) : null;
}

function bodyOf(typed, revision) {
  const given = SENT_AS_TYPED.map((name) => [name, typed[name]?.trim()]).filter(([, value]) => value);
  return {...Object.fromEntries(given), shadow: typed.way === "shadow", force: "force" in typed, revision};
}

// Returns a function that reads the aliases by name, each with its models and with who began its trial.
function aliasReader(me, signal) {
  const begunBy = new Map();
  return async (known) => {
    const aliases = Object.values(await get("/aliases", signal));
    for (const alias of aliases) {
      if (!alias.canary || !mayMove(alias, me) || begunBy.has(alias.canary.trial)) continue;
      const moves = await get(`/aliases/${alias.name}/history`, signal);
      begunBy.set(alias.canary.trial, moves.find((move) => move.action === "canary_began")?.moved_by);
    }
    return new Map(aliases.map((alias) => [alias.name, {...withModels(alias, known), begunBy: begunBy.get(alias.canary?.trial)}]));
  };
}

export async function promote(page) {
  const {me, query, signal} = page;
  const title = heading("Promote a model", "No request fails in the switch, and you can roll back.");
  const readAliases = aliasReader(me, signal);
  const model = modelChoice("Model", "submission_id", {chosen: query.get("id"), required: true, "data-errors": REFUSALS_OF_A_MODEL, oninput: draw});
  const name = input("alias", {required: true, list: "aliases", "data-errors": "not_yours admin_only too_many_aliases", oninput: acknowledge});
  const trial = trialFields();
  const developer = h("fieldset", field("Developer", input("developer_uid"), "Optional. The name of a key that may move it, beside the admins."));
  const [links, now, consent] = Array.from({length: 3}, () => h("div.part"));
  const drawLinks = live(links, (chosen) => modelLinks(chosen, me));
  const drawNow = live(now, (alias) => alias && currentState(alias, me));
  // The box is drawn anew for each trial, so a tick never applies to a trial that began after it.
  const drawConsent = live(consent, (trialId) => trialId && checkbox("replace", "Replace the running trial", false, {oninput: acknowledge}));

  let [aliases, models, seenRevision] = [new Map(), [], 0];
  const chosenAlias = () => aliases.get(name.value.trim()) ?? null;

  function draw() {
    const alias = chosenAlias();
    trial.hidden = trial.disabled = !alias;
    developer.hidden = developer.disabled = Boolean(alias) || !me.admin;
    drawLinks({id: model.control.value, incumbent: alias?.incumbent});
    drawNow(alias);
    drawConsent(alias?.canary?.trial ?? null);
  }

  // Polling does not change the revision that is sent, because the user may not have noticed the change.
  function acknowledge() {
    seenRevision = chosenAlias()?.revision ?? 0;
    draw();
  }

  async function refresh() {
    const known = await directory(signal);
    aliases = await readAliases(known);
    models = [...known.values()].filter((row) => row.status === "deployed" && (me.admin || row.developer_uid === me.name));
    model.show(models);
    draw();
  }

  async function move(typed) {
    const alias = chosenAlias();
    if (alias?.canary && !typed.replace) {
      throw fieldError("replace", `${alias.canary.submission_id} is on trial. Tick this to replace its trial, or wait until it ends.`);
    }
    if (alias?.submission_id === typed.submission_id && !alias.canary) {
      throw fieldError("submission_id", `${alias.name} already points to this model.`);
    }
    try {
      const moved = await send("PUT", `/aliases/${encodeURIComponent(typed.alias.trim())}`, bodyOf(typed, seenRevision));
      location.hash = `#/aliases/${moved.name}`;
    } catch (error) {
      if (error.code === "stale_alias") await refresh().then(acknowledge);
      throw error;
    }
  }

  await keepFresh(page, 2, refresh);
  const names = [...aliases.values()].filter((alias) => mayMove(alias, me)).map((alias) => alias.name);
  if (!models.length) return [title, empty("No model to promote", "Only a deployed one can be.", submitLink())];
  if (!me.admin && !names.length) return [title, empty("No alias is yours to move", "An admin makes one, and may name you.")];
  name.value = query.get("as") ?? names[0] ?? "prod";
  acknowledge();

  return [title, h("div.narrow", card(null, form("form.stack", move,
    h("div.stack.tight", model.element, links),
    field("Alias", name, me.admin ? "A new name makes a new alias." : `Yours to move: ${names.join(", ")}.`),
    h("datalist", {id: "aliases"}, names.map((value) => h("option", {value}))),
    now, consent, trial, developer,
    whyField(),
    me.admin && forceCheckbox(),
    h("div", h("button.primary", "Promote")))))];
}
