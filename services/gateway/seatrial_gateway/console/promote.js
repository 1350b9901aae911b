// The form that points an alias at a model. `?id=` and `?as=` fill it in.
import {directory, get, send} from "./api.js";
import {h} from "./dom.js";
import {checkbox, field, form, input, select} from "./forms.js";
import {card, empty, heading, submitLink} from "./widgets.js";
import {titleOf} from "./words.js";

const WAYS = {canary: "In steps, as a canary", now: "All at once", shadow: "As a shadow, whose replies are dropped"};

export async function promote({me, query, signal}) {
  const title = heading("Promote a model", "No request fails in the switch, and you can roll back.");
  const [aliases, known] = await Promise.all([get("/aliases", signal), directory(signal)]);
  const isMine = (it) => me.admin || it.developer_uid === me.name;
  const models = [...known.values()].filter((row) => row.status === "deployed" && isMine(row));
  const names = Object.values(aliases).filter(isMine).map((each) => each.name);
  if (!models.length) return [title, empty("No model to promote", "Only a deployed one can be.", submitLink())];
  if (!me.admin && !names.length) return [title, empty("No alias is yours to move", "An admin makes one, and may name you.")];

  const name = input("alias", {required: true, list: "aliases", value: query.get("as") ?? names[0] ?? "prod", oninput: adapt});
  const way = select("way", Object.entries(WAYS), "canary", {oninput: adapt});
  const steps = h("div.grid",
    field("Steps", input("canary", {value: "5, 25, 50"}), "Percentages of traffic."),
    field("Requests a step", input("step_requests", {type: "number", min: 1, placeholder: 200}), "At least."),
    field("Seconds a step", input("step_seconds", {type: "number", min: 0, placeholder: 60}), "At least."));
  const trial = h("div.stack", field("How", way, "A canary that has more errors, is slower or is liked less rolls itself back."), steps);

  // A new alias has no incumbent to compare with.
  function adapt() {
    trial.hidden = !Object.hasOwn(aliases, name.value.trim());
    steps.hidden = way.value !== "canary";
  }
  adapt();

  async function move(typed) {
    const chosen = trial.hidden ? "now" : typed.way;
    const fields = ["submission_id", "why", "developer_uid", ...(chosen === "canary" ? ["canary", "step_requests", "step_seconds"] : [])];
    if (chosen === "canary" && !typed.canary.trim()) throw new Error("A canary needs steps, such as 5, 25, 50.");
    const body = Object.fromEntries(fields.filter((each) => typed[each]?.trim()).map((each) => [each, typed[each].trim()]));
    const moved = await send("PUT", `/aliases/${encodeURIComponent(typed.alias.trim())}`, {...body, shadow: chosen === "shadow", force: "force" in typed});
    location.hash = `#/aliases/${moved.name}`;
  }

  const options = models.map((row) => [row.submission_id, `${titleOf(row)} (${row.submission_id})`]);
  return [title, h("div.narrow", card(null, form("form.stack", move,
    field("Model", select("submission_id", [["", "Choose one"], ...options], query.get("id"), {required: true})),
    field("Alias", name, me.admin ? "A new name makes a new alias." : `Yours to move: ${names.join(", ")}.`),
    h("datalist", {id: "aliases"}, names.map((value) => h("option", {value}))),
    trial,
    field("Why", input("why"), "Optional. It is kept with the move."),
    me.admin && field("Developer", input("developer_uid"), "Optional. Who may move the alias from now on, beside the admins."),
    me.admin && checkbox("force", "Even if a suite shows it to be worse", false),
    h("div", h("button.primary", "Promote")))))];
}
