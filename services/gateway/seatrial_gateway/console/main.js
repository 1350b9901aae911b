// Chooses the page from the address, and asks for a key when the gateway wants one.
import {get, key} from "./api.js";
import {arena} from "./arena.js";
import {card, empty, field, fill, form, h, live, problem} from "./dom.js";
import {leaderboard, submissions} from "./lists.js";
import {submission} from "./submission.js";
import {submit} from "./submit.js";

const PAGES = {"": submissions, submit, leaderboard, arena, models: submission};
const main = document.querySelector("main");
const missing = () => [h("h1", "No such page"), empty("Nothing is here", "Check the address, or choose a page above.")];
let leaving = new AbortController();

function signIn(error) {
  const enter = (typed) => (key.set(typed.key.trim()), show());
  const input = h("input", {name: "key", type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "off"});
  const fields = [field("API key", input, "It is kept until you close this tab."), h("div", h("button.primary", "Sign in"))];
  return [h("h1", "Sign in"), key.get() && problem(error), h("div.narrow", card(null, form("form.stack", enter, fields)))];
}

async function show(event) {
  leaving.abort();
  const {signal} = (leaving = new AbortController());
  const [name = "", id = ""] = location.hash.replace(/^#\/?/, "").split("/");
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  const banner = h("div", {hidden: true});
  const draw = live(banner, (error) => error && problem(error));
  const trouble = (error) => ((banner.hidden = !error), draw(error && {message: error.message, remedy: error.remedy}));
  fill(main, h("p.muted", "Loading…"));
  let content;
  try {
    const me = await get("/me", signal);
    const out = h("button", {onclick: () => (key.set(null), show())}, "Sign out");
    fill(document.querySelector("#who"), me.name && [me.name, out]);
    content = await (Object.hasOwn(PAGES, name) ? PAGES[name] : missing)({id: encodeURIComponent(id), me, signal, trouble});
  } catch (error) {
    if (error.status === 401) fill(document.querySelector("#who"));
    const retry = h("div", h("button", {onclick: show}, "Try again"));
    content = error.status === 401 ? signIn(error) : [h("h1", "This page cannot be shown"), problem(error), retry];
  }
  if (signal.aborted) return;
  fill(main, banner, content);
  document.title = `${main.querySelector("h1").textContent} · Seatrial`;
  if (event) (scrollTo(0, 0), main.focus({preventScroll: true}));
}

document.querySelector("#skip").onclick = () => main.focus();
addEventListener("hashchange", show);
show();
