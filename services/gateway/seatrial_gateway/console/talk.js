// A conversation, for the chat and the arena.
import {post} from "./api.js";
import {fill, h} from "./dom.js";
import {field, form, section, textarea} from "./forms.js";
import {card} from "./widgets.js";
import {FIELDS, count} from "./words.js";

// The most of a conversation that a thumb may carry, as in contract/feedback.py.
const MAX_MESSAGES = 200;
const MAX_CHARACTERS = 50_000;

export const replyText = (text) => text || h("em", "An empty reply");

function causeOf({cause, stopping_word: word, tokens}) {
  const length = tokens ? `after ${count(tokens)} tokens` : "short";
  if (cause === "context") return `Cut ${length}: the model's context is full.`;
  if (cause === "max_output_tokens") return `Cut ${length} by the setting “${FIELDS.max_output_tokens}”.`;
  return `Cut at ${word === "\n" ? "the first line break" : JSON.stringify(word)} by the setting “${FIELDS.stopping_words}”.`;
}

// Says why a reply ended before the model had finished it, if it did.
export const cutNote = (cut) => cut && h("small.cut", causeOf(cut));

// The end of a conversation that fits in a thumb. The last exchange is always there, shortened if it must be.
function endOf(history) {
  const kept = [];
  let room = MAX_CHARACTERS;
  for (const {sender, message} of history.slice(-MAX_MESSAGES).reverse()) {
    const text = message.slice(0, MAX_CHARACTERS / 2 - sender.length).toWellFormed();
    room -= sender.length + text.length;
    if (room < 0) break;
    kept.unshift({sender, message: text});
  }
  return kept;
}

// The buttons stay, so that a thumb can be changed.
function thumbs(feedbackId, judged) {
  const given = h("small", {role: "status"});
  async function give(_typed, {value}) {
    await post("/feedback", {feedback_id: feedbackId, thumbs_up: value === "up", conversation: judged});
    fill(given, `You gave it a thumb ${value}.`);
  }
  return form("form.row.thumbs", give, h("button", {value: "up"}, "Good reply"), h("button", {value: "down"}, "Bad reply"), given);
}

// Enter sends, except on a touch keyboard, which has no Shift with which to make a new line.
function messageBox() {
  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
    event.preventDefault();
    event.target.form.requestSubmit();
  }
  return textarea("message", "", {required: true, placeholder: "Say something", "aria-label": "Message", spellcheck: "true", onkeydown});
}

// `answer` gets a request's body, and a function with which to add a reply, its feedback id and why it was cut.
export function conversation(answer) {
  let history = [];
  const log = h("div.stack.tight.talk", {role: "log", "aria-label": "Conversation"});
  const persona = textarea("persona", "");
  const message = messageBox();

  function reply(text, feedbackId, cut) {
    history.push({sender: "Bot", message: text});
    log.append(h("div.stack.tight", h("p.said", replyText(text)), cutNote(cut), feedbackId && thumbs(feedbackId, endOf(history))));
  }

  async function send() {
    const text = message.value;
    const said = h("p.said.user", text);
    const working = h("p.said.working", "Writing a reply…");
    history.push({sender: "user", message: text});
    log.append(said, working);
    message.value = "";
    restart.disabled = true;
    try {
      await answer({memory: persona.value, bot_name: "Bot", chat_history: [...history], prefer_chat_template: true}, reply);
    } catch (error) {
      history.pop();
      said.remove();
      message.value ||= text;
      throw error;
    } finally {
      working.remove();
      restart.disabled = false;
    }
  }

  function startAnew() {
    history = [];
    fill(log);
    message.focus();
  }

  const restart = h("button", {type: "button", onclick: startAnew}, "New conversation");
  const composer = form("form.stack.tight", send,
    message,
    h("div.row", h("button.primary", "Send"), restart, h("small.keyboard", "Shift+Enter makes a new line.")));
  const personaField = field("Who the bot is", persona, "It takes the place of the model's own system prompt.");
  return {log, composer, message, persona: section("Persona", false, personaField)};
}

// With a submission or an alias.
export function chat(name) {
  const talk = conversation(async (body, reply) => {
    const said = await post(`/models/${name}/chat`, body);
    reply(said.model_output, said.feedback_id, said.cut);
  });
  const closed = h("p.muted", {hidden: true}, "Only a deployed model answers.");
  function open(isOpen) {
    talk.composer.hidden = talk.persona.hidden = !isOpen;
    closed.hidden = isOpen;
  }
  return {element: card("Chat", talk.log, talk.composer, talk.persona, closed), open};
}
