// Calls the gateway. The key lasts as long as the tab.

export const key = {
  get: () => sessionStorage.getItem("key"),
  set: (value) => (value ? sessionStorage.setItem("key", value) : sessionStorage.removeItem("key")),
};

export const isAboutTheKey = (error) => ["no_key", "unknown_key", "expired_key"].includes(error.code);

// When the gateway refuses the tab's key, the window gets the event `keyrefused`. `secret` tries another key.
export async function request(path, {method, body, signal, secret = key.get()} = {}) {
  const headers = secret ? {Authorization: `Bearer ${secret}`} : {};
  const answer = await fetch(path.replace(/^\//, ""), {method, headers, signal, body: JSON.stringify(body)}).catch(() => {
    throw Object.assign(new Error("The gateway does not answer."), {remedy: "Check that Seatrial is running."});
  });
  if (answer.ok) return answer;
  const said = await answer.json().catch(() => ({}));
  const error = Object.assign(new Error(`The gateway answered ${answer.status}.`), said.error, {status: answer.status});
  if (isAboutTheKey(error) && secret && secret === key.get()) dispatchEvent(new CustomEvent("keyrefused", {detail: error}));
  throw error;
}

export const get = async (path, signal) => (await request(path, {signal})).json();
export const send = async (method, path, body = {}) => (await request(path, {method, body})).json();
export const post = (path, body) => send("POST", path, body);

// The rows of a list by id, from as many of its pages as are asked for, and whether it has more.
export async function listed(path, signal, pages = Infinity) {
  const rows = [];
  for (; path && pages > 0; pages--) {
    const answer = await request(path, {signal});
    rows.push(...Object.entries(await answer.json()).map(([id, row]) => ({...row, submission_id: id})));
    path = answer.headers.get("Link")?.match(/<(.+?)>/)[1];
  }
  return {rows, hasMore: Boolean(path)};
}

// Whatever is deployed or rated, by id. Any key may know of these.
export async function directory(signal) {
  const {rows} = await listed("/leaderboard?limit=1000", signal);
  return new Map(rows.map((row) => [row.submission_id, row]));
}

// What `modelName` needs of a submission, from the directory.
export function modelRow(id, known) {
  const {model_name, model_repo, developer_uid, kind} = known.get(id) ?? {};
  return {submission_id: id, model_name, model_repo, developer_uid, kind};
}

// Does the work now, and again and again until the page is left. Pages poll because a browser has only six
// connections to a host, and an event stream would hold one for each tab. Slow work is repeated less often.
export async function keepFresh({signal, showError}, seconds, work) {
  await work();
  (async () => {
    for (let took = 0; ; ) {
      await new Promise((resolve) => setTimeout(resolve, Math.max(1000 * seconds, Math.min(4 * took, 30_000))));
      if (signal.aborted) return;
      if (document.hidden) continue;
      const began = performance.now();
      await work().then(() => showError(null), (error) => signal.aborted || showError(error));
      took = performance.now() - began;
    }
  })();
}
