// The buttons that move an alias, and the box in which a move is confirmed and given a reason.
import {forceCheckbox, whyField} from "./aliases.js";
import {send} from "./api.js";
import {fill, h} from "./dom.js";
import {form} from "./forms.js";
import {card, modelName} from "./widgets.js";

function finish({name, candidate}, me) {
  return candidate && {
    title: "Give it all now",
    question: ["Skip the rest of the trial, and give all of the traffic to ", modelName(candidate, me)],
    mayForce: me.admin,
    make: (body) => send("PUT", `/aliases/${name}`, {...body, submission_id: candidate.submission_id}),
  };
}

function rollBack({name, candidate, behind}, me) {
  if (!candidate && !behind) return null;
  return {
    title: "Roll back",
    isDanger: true,
    question: [candidate ? "End the trial of " : `Point ${name} back at `, modelName(candidate ?? behind, me)],
    make: (body) => send("POST", `/aliases/${name}/rollback`, body),
  };
}

function remove({name}, me) {
  return me.admin && {
    title: "Remove",
    question: `Applications that call ${name} will fail.`,
    make: (body) => send("DELETE", `/aliases/${name}`, body),
  };
}

// The box is apart from the buttons, so that it stays open while the page is drawn again.
export function aliasMoves(me, refresh) {
  const box = h("div.part");

  function close() {
    fill(box);
    document.querySelector("main").focus({preventScroll: true});
  }

  // A move names the revision that was on the screen, so two people who press at once move the alias once.
  function ask(move, revision) {
    async function confirm(typed) {
      const body = {revision, why: typed.why.trim() || undefined, force: "force" in typed || undefined};
      const moved = await move.make(body).catch((error) => {
        if (error.code === "stale_alias") close();
        throw error;
      });
      close();
      if (moved.submission_id) await refresh();
      else location.hash = "#/aliases";
    }
    const fields = form("form.stack", confirm,
      h("p", move.question),
      whyField(),
      move.mayForce && forceCheckbox(),
      h("div.row", h("button.primary", "Confirm"), h("button", {type: "button", onclick: close}, "Cancel")));
    fields.ariaLabel = move.title;
    fields.onkeydown = (event) => {
      if (event.key === "Escape") close();
    };
    fill(box, card(move.title, fields));
    fields.elements.why.focus();
  }

  function buttons(alias) {
    const moves = [finish, rollBack, remove].map((describe) => describe(alias, me)).filter(Boolean);
    return [
      h("a.button.primary", {href: `#/promote?as=${alias.name}`}, "Promote a model"),
      moves.map((move) => h(move.isDanger ? "button.danger" : "button", {onclick: () => ask(move, alias.revision)}, move.title)),
    ];
  }
  return {box, buttons};
}
