// The thumbs that a submission has been given, each with the exchange that it judges.
import {get} from "./api.js";
import {fill, h} from "./dom.js";
import {section} from "./forms.js";
import {badge, facts, problem} from "./widgets.js";
import {count, when} from "./words.js";

function opinion({thumbs_up: isUp, time, text, conversation}) {
  const [asked, answered] = [conversation.at(-2), conversation.at(-1)];
  return h("div.case",
    h("div.row", isUp ? badge("deployed", "Good reply") : badge("failed", "Bad reply"), h("small", when(time))),
    facts({User: asked?.message, Model: answered?.message, Comment: text}));
}

function listOf({thumbs_up: up, thumbs_down: down, feedback}) {
  const newestFirst = Object.values(feedback).sort((a, b) => b.seq - a.seq);
  return [h("p.muted", up + down ? `${count(up)} up and ${count(down)} down.` : "It has no thumbs yet."), newestFirst.map(opinion)];
}

// They are read each time that the section is opened.
export function opinions(id) {
  const list = h("div.stack.tight");
  const element = section("Thumbs so far", false, list);
  element.ontoggle = async () => element.open && fill(list, await get(`/feedback/${id}`).then(listOf, problem));
  return element;
}
