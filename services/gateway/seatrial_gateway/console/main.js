// Chooses the page from the address, and asks for a key when the gateway wants one.
import {alias} from "./alias.js";
import {aliases} from "./aliases.js";
import {get, isAboutTheKey, key} from "./api.js";
import {arena} from "./arena.js";
import {blend} from "./blend.js";
import {backtests} from "./backtests.js";
import {compare} from "./compare.js";
import {fill, h, live} from "./dom.js";
import {keys} from "./keys.js";
import {flagged, labels} from "./labels.js";
import {leaderboard} from "./leaderboard.js";
import {notices} from "./notices.js";
import {promote} from "./promote.js";
import {requests} from "./requests.js";
import {signIn} from "./signin.js";
import {submission} from "./submission.js";
import {submissions} from "./submissions.js";
import {submit} from "./submit.js";
import {usage} from "./usage.js";
import {empty, problem} from "./widgets.js";

const PAGES = {
  submissions, submit, blend, promote, compare, backtests, leaderboard, arena, usage, keys,
  models: submission, labels, flagged,
  aliases: (page) => (page.id ? alias : aliases)(page),
  requests,
};
const KEY_CHECK_MILLISECONDS = 5000;
const main = document.querySelector("main");
const missing = () => [h("h1", "No such page"), empty("Nothing is here", "Check the address, or choose a page.")];
let leaving = new AbortController();

function signOut() {
  sessionStorage.clear();
  show();
}

function display(...content) {
  fill(main, fill(notices), content);
  document.title = `${main.querySelector("h1").textContent} · Seatrial`;
}

// The address stays, so the same page comes back afterwards. `refusal` says why the last key no longer works.
function askForKey(refusal) {
  leaving.abort();
  key.set(null);
  fill(document.querySelector("#who"));
  display(signIn(refusal, show));
}

// What every page is given. `signal` aborts when it is left, and `showError` shows an error above it, or none.
function pageAt(hash, signal, banner) {
  const [path, search] = hash.replace(/^#\/?/, "").split("?");
  const [name, id = ""] = path.split("/");
  const query = new URLSearchParams(search);
  const draw = live(banner, (error) => error && problem(error));
  return {
    name: name || "submissions", id: encodeURIComponent(id), query, signal,
    showError(error) {
      banner.hidden = !error;
      draw(error && {message: error.message, remedy: error.remedy});
    },
    // Keeps a choice in the address, for the back button and for links.
    remember(choice, value) {
      if (value) query.set(choice, value);
      else query.delete(choice);
      history.replaceState(null, "", `#/${path}${query.size ? `?${query}` : ""}`);
    },
  };
}

// Signs in with the link that `seatrial up` prints, and takes the key out of the address.
function takeKeyFromLink() {
  const given = location.hash.match(/^#key=(.*)/)?.[1];
  if (given === undefined) return;
  key.set(new URLSearchParams(`key=${given}`).get("key").replace(/[^!-~]/g, ""));
  history.replaceState(null, "", "#/");
}

async function show(event) {
  takeKeyFromLink();
  leaving.abort();
  leaving = new AbortController();
  const banner = h("div", {hidden: true});
  const page = pageAt(location.hash, leaving.signal, banner);
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.dataset.pages.split(" ").includes(page.name) ? "page" : null;
  }
  fill(main, h("p.muted", "Loading…"));
  let content;
  try {
    const me = await get("/me", page.signal);
    document.querySelector("nav [data-pages=keys]").hidden = !me.admin;
    fill(document.querySelector("#who"), [h("span", me.name ?? "Operator"), h("button", {onclick: signOut}, "Sign out")]);
    content = await (Object.hasOwn(PAGES, page.name) ? PAGES[page.name] : missing)({...page, me});
  } catch (error) {
    if (isAboutTheKey(error) && !page.signal.aborted) return askForKey();
    const retry = h("div", h("button", {onclick: show}, "Try again"));
    content = [h("h1", "This page cannot be shown"), problem(error), retry];
  }
  if (page.signal.aborted) return;
  display(banner, content);
  if (event) {
    scrollTo(0, 0);
    main.focus({preventScroll: true});
  }
}

document.querySelector("#skip").onclick = () => main.focus();
addEventListener("hashchange", show);
addEventListener("keyrefused", ({detail}) => askForKey(detail));
// A page that does not poll must also learn that its key has stopped working.
setInterval(() => key.get() && !document.hidden && get("/me").catch(() => {}), KEY_CHECK_MILLISECONDS);
show();
