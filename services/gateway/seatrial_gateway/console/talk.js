// A conversation, for the chat and the arena.
import {post} from "./api.js";
import {fill, h} from "./dom.js";
import {field, form, input, section} from "./forms.js";
import {card} from "./widgets.js";

export const replyText = (text) => text || h("em", "An empty reply");

// The buttons stay, so that a thumb can be changed.
function thumbs(feedbackId) {
  const given = h("small", {role: "status"});
  async function give(_typed, {value}) {
    await post("/feedback", {feedback_id: feedbackId, thumbs_up: value === "up"});
    fill(given, `You gave it a thumb ${value}.`);
  }
  return form("form.row.thumbs", give, h("button", {value: "up"}, "Good reply"), h("button", {value: "down"}, "Bad reply"), given);
}

// `answer` gets a request's body, and a function with which to add a reply and its feedback id.
export function conversation(answer) {
  const history = [];
  const log = h("div.stack.tight.talk", {role: "log", "aria-label": "Conversation"});
  const persona = input("persona", {value: "A friendly, helpful companion."});
  const message = input("message", {class: "grow", required: true, placeholder: "Say something", "aria-label": "Message"});
  function reply(text, feedbackId) {
    history.push({sender: "Bot", message: text});
    log.append(h("p.said", replyText(text)), ...(feedbackId ? [thumbs(feedbackId)] : []));
  }
  async function send() {
    const text = message.value;
    history.push({sender: "user", message: text});
    log.append(h("p.said.user", text));
    message.value = "";
    try {
      await answer({memory: persona.value, bot_name: "Bot", chat_history: [...history], prefer_chat_template: true}, reply);
    } catch (error) {
      history.pop();
      log.lastChild.remove();
      message.value ||= text;
      throw error;
    }
  }
  const composer = form("form.stack", send, h("div.row", message, h("button.primary", "Send")));
  return {log, composer, message, persona: section("Persona", false, field("Who the bot is", persona))};
}

// With a submission or an alias.
export function chat(name) {
  const talk = conversation(async (body, reply) => {
    const said = await post(`/models/${name}/chat`, body);
    reply(said.model_output, said.feedback_id);
  });
  const closed = h("p.muted", {hidden: true}, "Only a deployed model answers.");
  function open(isOpen) {
    [talk.composer.hidden, talk.persona.hidden, closed.hidden] = [!isOpen, !isOpen, isOpen];
  }
  return {element: card("Chat", talk.log, talk.composer, talk.persona, closed), open};
}
