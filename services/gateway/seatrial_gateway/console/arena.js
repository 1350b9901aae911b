// Two blind replies and a vote. The conversation goes on from the better one.
import {get, post} from "./api.js";
import {card, empty, fill, form, h} from "./dom.js";
import {conversation} from "./talk.js";

export async function arena({signal}) {
  const title = [h("h1", "Arena"), h("p.muted", "Two models answer. Choose the better reply, and then learn whose it was.")];
  if ((await get("/v1/models", signal)).data.length < 2) {
    const link = h("a.button.primary", {href: "#/submit"}, "Submit a model");
    return [title, empty("The arena needs two models", "It opens once two are deployed.", link)];
  }
  const [stage, verdict] = [h("div", {hidden: true}), h("p.muted", {role: "status"})];
  const talk = conversation(async (body, say) => {
    fill(verdict);
    const duel = await post("/arena", body);
    async function vote(_typed, {value: winner}) {
      const names = await post("/arena/vote", {battle_id: duel.battle_id, winner});
      say(duel[winner]);
      fill(verdict, "You chose ", h("strong", names[winner]), " over ", h("strong", names[winner === "a" ? "b" : "a"]), ".");
      [stage.hidden, talk.composer.hidden] = [true, false];
      talk.message.focus();
    }
    const side = (letter) => card(`Reply ${letter.toUpperCase()}`,
      h("p.reply", duel[letter] || h("em", "An empty reply")),
      h("div", h("button", {value: letter}, `${letter.toUpperCase()} is better`)));
    const ballot = form("form.stack", vote, h("div.columns", side("a"), side("b")));
    ballot.tabIndex = -1;
    [fill(stage, ballot).hidden, talk.composer.hidden] = [false, true];
    ballot.focus();
  });
  return [title, card(null, talk.top, stage, talk.composer, verdict)];
}
