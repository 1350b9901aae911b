// The page that asks for a key.
import {isAboutTheKey, key, request} from "./api.js";
import {h} from "./dom.js";
import {fieldError} from "./faults.js";
import {field, form, input} from "./forms.js";
import {card, problem} from "./widgets.js";

function whyAgain(refusal) {
  const message = refusal.code === "expired_key" ? "Your key has expired." : "Your key is no longer accepted.";
  return problem({message, remedy: "Sign in again with a current key. An admin can make you one."});
}

// `refusal` is the gateway's answer to the key that the tab had until now, if it had one.
export function signIn(refusal, onSignedIn) {
  async function enter(typed) {
    const secret = typed.key.trim();
    const answer = await request("/me", {secret}).catch((error) => {
      throw isAboutTheKey(error) ? fieldError("key", error.message) : error;
    });
    if ((await answer.json()).role === "app") {
      throw fieldError("key", "That is an application's key. The console needs a developer's or an admin's.");
    }
    key.set(secret);
    await onSignedIn();
  }
  const secret = input("key", {
    type: "password", required: true, pattern: "\\s*[!-~]+\\s*", title: "A key is one word of plain letters, digits and signs.",
  });
  const keyForm = form("form.stack", enter,
    field("API key", secret, "It is kept until you close this tab. An admin can make you one."),
    h("div", h("button.primary", "Sign in")));
  return [h("h1", "Sign in"), refusal && whyAgain(refusal), h("div.narrow", card(null, keyForm))];
}
