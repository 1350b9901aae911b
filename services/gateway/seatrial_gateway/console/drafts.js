// Keeps what is typed into a long form for as long as the tab is open, so that a reload loses nothing.
import {post} from "./api.js";
import {h} from "./dom.js";

const load = (name) => JSON.parse(sessionStorage.getItem(name) ?? "{}");
const store = (name, value) => sessionStorage.setItem(name, JSON.stringify(value));
const propertyOf = (control) => (control.type === "checkbox" ? "checked" : "value");
// A secret is never stored.
const controlsOf = (form) => [...form.elements].filter((each) => each.name && each.type !== "password");

function restore(control, value) {
  const isGone = control.options && ![...control.options].some((option) => option.value === value);
  if (value === undefined || value === control[propertyOf(control)] || isGone || control.disabled) return false;
  control[propertyOf(control)] = value;
  control.dispatchEvent(new Event("input"));
  control.closest("details")?.setAttribute("open", "");
  return true;
}

// The draft of the form at an address.
export function draft(address = location.hash) {
  const valuesKey = `draft ${address}`;
  const sentKey = `sent ${address}`;

  function discard() {
    sessionStorage.removeItem(valuesKey);
    sessionStorage.removeItem(sentKey);
  }

  function startAgain() {
    discard();
    location.reload();
  }

  // Fills the form from the draft, and saves every change from now on. Returns a note if it restored anything.
  function attach(form) {
    const saved = load(valuesKey);
    const restored = controlsOf(form).filter((control) => restore(control, saved[control.name]));
    form.addEventListener("input", () => {
      store(valuesKey, Object.fromEntries(controlsOf(form).map((each) => [each.name, each[propertyOf(each)]])));
    });
    return restored.length > 0 && h("div.note.row",
      h("span.grow", "What you had typed is restored."), h("button", {onclick: startAgain}, "Start again"));
  }

  // Submits a body. After a lost answer the same body keeps its request id, so that nothing is submitted twice.
  async function submit(path, body) {
    const text = JSON.stringify({...body, hf_auth_token: undefined});
    const sent = load(sentKey);
    const id = sent.text === text ? sent.id : `console-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(36)}`;
    store(sentKey, {text, id});
    const answer = await post(path, {...body, request_id: id}).catch((error) => {
      if (error.status < 500) sessionStorage.removeItem(sentKey);
      throw error;
    });
    discard();
    location.hash = `#/models/${answer.submission_id}`;
  }
  return {attach, submit};
}
