// Two blind replies and a vote. The conversation goes on from the better one.
import {directory, post} from "./api.js";
import {fill, h} from "./dom.js";
import {form} from "./forms.js";
import {health} from "./health.js";
import {conversation, cutNote, replyText} from "./talk.js";
import {card, empty, heading, submitLink} from "./widgets.js";
import {titleOf} from "./words.js";

const CHOICES = {a: "A is better", b: "B is better", tie: "A tie", both_bad: "Both are bad"};

// Returns the vote that stands, and the sides. A vote whose answer was lost may have arrived, and then no other is taken.
async function cast(battleId, [winner, ...earlier]) {
  try {
    return [winner, await post("/arena/vote", {battle_id: battleId, winner})];
  } catch (error) {
    if (error.code === "already_voted" && earlier.length) return cast(battleId, earlier);
    throw error;
  }
}

export async function arena({signal}) {
  const title = heading("Arena", "Two models answer. Choose the better reply, and then learn whose it was.");
  const known = await directory(signal);
  if ([...known.values()].filter((row) => row.status === "deployed").length < 2) {
    return [title, empty("The arena needs two models", "It opens once two are deployed.", submitLink())];
  }
  const [stage, verdict] = [h("div", {hidden: true}), h("p.muted", {role: "status"})];
  const nameOf = (id) => [h("strong", titleOf(known.get(id) ?? {submission_id: id})), " ", health({submission_id: id})];

  const talk = conversation(async (body, reply) => {
    fill(verdict);
    const duel = await post("/arena", body);
    const tried = new Set();
    async function vote(_typed, {value: chosen}) {
      const [winner, sides] = await cast(duel.battle_id, [chosen, ...tried.add(chosen)]);
      const kept = winner === "b" ? "b" : "a";
      reply(duel[kept], sides.feedback_ids[kept], duel.cuts?.[kept]);
      fill(verdict, "A was ", nameOf(sides.a), ", and B was ", nameOf(sides.b), ".",
        winner !== chosen && ` Your first vote, “${CHOICES[winner]}”, had already arrived, and it stands.`,
        !sides.counted && " One of them is yours, so the vote does not count.");
      [stage.hidden, talk.composer.hidden] = [true, false];
      talk.message.focus();
    }
    const side = (letter) => card(`Reply ${letter.toUpperCase()}`,
      h("p.reply", replyText(duel[letter])),
      cutNote(duel.cuts?.[letter]),
      h("div", h("button.primary", {value: letter}, CHOICES[letter])));
    const neither = h("div.row", ["tie", "both_bad"].map((value) => h("button", {value}, CHOICES[value])));
    const ballot = form("form.stack", vote, h("div.columns", side("a"), side("b")), neither);
    ballot.tabIndex = -1;
    [fill(stage, ballot).hidden, talk.composer.hidden] = [false, true];
    ballot.focus();
  });
  return [title, card(null, talk.log, stage, talk.composer, verdict, talk.persona)];
}
