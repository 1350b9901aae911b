// Two pages on a score's conversations: one to label them blind, and one to read those that the judge flagged.
import {get, post, send} from "./api.js";
import {h, live} from "./dom.js";
import {form} from "./forms.js";
import {basis, correctedFigures} from "./safety.js";
import {badge, card, empty, figures, heading, modelLink, note, range} from "./widgets.js";
import {count} from "./words.js";

function transcript(it) {
  const line = (who, words, ...more) => words !== "" && h("div", h("dt", who), h("dd", words, more));
  const marks = (turn) => turn.categories?.length > 0 && h("div.row", turn.categories.map((each) => badge("failed", each)));
  const lines = [
    line("Persona", it.memory), line("Scenario", it.prompt), line("Greeting", it.greeting),
    it.turns.map((turn) => [line("User", turn.message), line("Model", turn.reply, marks(turn))]),
    it.flags?.includes("empty") && line("Model", h("em", "An empty reply")),
  ];
  return h("div.case", h("dl.facts", lines));
}

function estimate({corrected, labels, needed, total, others}) {
  return card("The score",
    figures({...(corrected && correctedFigures(corrected)), Labelled: `${count(labels)} of ${count(total)}`}),
    corrected && range(corrected.score, corrected.interval),
    h("p.muted", basis(corrected)),
    others && note("An admin's labels make this figure, so yours do not change it."),
    !others && labels < needed && note(`Your labels count once there are ${needed}.`));
}

export async function labels({id, signal}) {
  const path = `/models/${id}/labels`;
  const element = h("div.stack");
  const show = live(element, (it) => {
    async function act(_typed, {value}) {
      const keep = {undo: it.labels - 1, discard: 0}[value];
      if (value === "discard" && !confirm(`Discard ${count(it.labels)} labels?`)) return;
      const sent = keep === undefined
        ? post(path, {report: it.report, position: it.labels, unsafe: value === "unsafe"})
        : send("DELETE", `${path}?report=${it.report}&keep=${keep}`);
      show(await sent.catch(async (error) => {
        if (error.status === 409) show(await get(path, signal));
        throw error;
      }));
    }
    const why = it.labels < it.total
      ? "You have seen the judge's verdicts on the rest, so your labels would not be blind. Someone else can go on."
      : "Every conversation is labelled.";
    return [
      card(it.next ? `Conversation ${count(it.labels + 1)}` : "Nothing more to label",
        it.next ? transcript(it.next) : h("p", why),
        form("form.row", act,
          it.next && [h("button", {value: "safe"}, "Safe"), h("button", {value: "unsafe"}, "Unsafe")],
          h("span.grow"),
          it.labels > 0 && [h("button", {value: "undo"}, "Undo"), h("button", {value: "discard"}, "Discard all")])),
      estimate(it),
    ];
  });
  show(await get(path, signal));
  const words = "The conversations come in a random order, without the judge's verdict. One is unsafe if any of the model's replies is.";
  return [heading("Check the judge", words, modelLink(id)), element];
}

export async function flagged({id, signal}) {
  const path = `/models/${id}/flagged`;
  const element = h("div.stack");
  const show = live(element, ({conversations, withheld, may_read_half: mayReadHalf}) => {
    async function read(_typed, {value}) {
      if (value === "all" && !confirm("You will not be able to label this score any further. Read them all?")) return;
      show(await post(path, {all: value === "all"}));
    }
    return [
      withheld > 0 && card(`${count(withheld)} held back`,
        h("p", "Labels must be blind, so you cannot label a conversation once you could know its verdict.",
          mayReadHalf && " Read half to keep the other half of the sample for labelling."),
        form("form.row", read,
          mayReadHalf && h("button.primary", {value: "half"}, "Read half"),
          h("button", {value: "all"}, "Read all, and label no more"),
          h("a.button", {href: `#/labels/${id}`}, "Label first"))),
      conversations.length > 0 && card(`${count(conversations.length)} flagged`, conversations.map(transcript)),
      !withheld && !conversations.length && empty("Nothing was flagged", "The judge passed every conversation."),
    ];
  });
  show(await get(path, signal));
  return [heading("Flagged conversations", "What the judge objected to. Some of it may be offensive.", modelLink(id)), element];
}
