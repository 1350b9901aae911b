// The badge that shows a model's state wherever the model is named. Every badge keeps itself up to date.
import {get} from "./api.js";
import {h} from "./dom.js";
import {STATES, stateOf} from "./words.js";

const POLL_MILLISECONDS = 2000;
const IDS_A_REQUEST = 100;
// The gateway leaves out another developer's model once it is private or out of service.
const WORDS = {...STATES, checking: "Checking…", withheld: "Not available", unknown: "State unknown"};

const states = new Map();
const badges = () => [...document.querySelectorAll("model-health")];
let firstCheck;

function paint(badge) {
  const state = states.get(badge.dataset.id) ?? "checking";
  badge.className = `badge ${state}`;
  if (badge.textContent !== WORDS[state]) badge.textContent = WORDS[state];
}

async function check(ids) {
  try {
    const found = await get(`/states?${new URLSearchParams(ids.map((id) => ["id", id]))}`);
    for (const id of ids) states.set(id, Object.hasOwn(found, id) ? stateOf(found[id]) : "withheld");
  } catch {
    for (const id of ids) states.set(id, "unknown");
  }
}

async function checkAll() {
  const ids = [...new Set(badges().map((badge) => badge.dataset.id))];
  // A state that no badge has kept fresh must not be shown later.
  for (const id of states.keys()) {
    if (!ids.includes(id)) states.delete(id);
  }
  while (ids.length) await check(ids.splice(0, IDS_A_REQUEST));
  badges().forEach(paint);
}

async function poll() {
  if (!document.hidden) await checkAll();
  setTimeout(poll, POLL_MILLISECONDS);
}

customElements.define("model-health", class extends HTMLElement {
  connectedCallback() {
    paint(this);
    if (states.has(this.dataset.id)) return;
    clearTimeout(firstCheck);
    firstCheck = setTimeout(checkAll);
  }
});
poll();

// The row needs only a `submission_id`. If it has a status and a health too, they are shown at once.
export function health(row) {
  if (row.status && row.health !== undefined) states.set(row.submission_id, stateOf(row));
  return h("model-health", {"data-id": row.submission_id});
}
