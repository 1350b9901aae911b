// A conversation, for the chat and the arena.
import {field, form, h} from "./dom.js";

export function conversation(answer) {
  const history = [];
  const log = h("div.stack.talk", {role: "log", "aria-label": "Conversation"});
  const persona = h("input", {value: "A friendly, helpful companion.", autocomplete: "off"});
  const message = h("input.grow", {required: true, autocomplete: "off", placeholder: "Say something", "aria-label": "Message"});
  function say(sender, text) {
    history.push({sender, message: text});
    log.append(h(sender === "user" ? "p.said.user" : "p.said", text || h("em", "An empty reply")));
  }
  async function send() {
    const text = message.value;
    say("user", text);
    message.value = "";
    try {
      await answer({memory: persona.value, bot_name: "Bot", chat_history: [...history], prefer_chat_template: true}, (reply) => say("Bot", reply));
    } catch (error) {
      history.pop();
      log.lastChild.remove();
      message.value ||= text;
      throw error;
    }
  }
  const composer = form("form.stack", send, h("div.row", message, h("button.primary", "Send")));
  return {top: [field("Persona", persona), log], composer, message};
}
