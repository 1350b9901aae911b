// Calls the gateway. The key lasts as long as the tab.

export const key = {
  get: () => sessionStorage.getItem("key"),
  set: (value) => (value ? sessionStorage.setItem("key", value) : sessionStorage.removeItem("key")),
};

export async function request(path, {body, signal} = {}) {
  const headers = key.get() ? {Authorization: `Bearer ${key.get()}`} : {};
  const post = body && {method: "POST", body: JSON.stringify(body)};
  const answer = await fetch(path.replace(/^\//, ""), {headers, signal, ...post}).catch(() => {
    throw Object.assign(new Error("The gateway does not answer."), {remedy: "Check that Seatrial is running."});
  });
  if (answer.ok) return answer;
  const said = await answer.json().catch(() => ({}));
  throw Object.assign(new Error(`The gateway answered ${answer.status}.`), said.error, {status: answer.status});
}

export const get = async (path, signal) => (await request(path, {signal})).json();
export const post = async (path, body = {}) => (await request(path, {body})).json();
export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));

// Runs the work again and again until the page is left. `trouble` gets each error, and null when it has passed.
export async function repeat(signal, seconds, work, trouble) {
  for (await pause(seconds); !signal.aborted; await pause(seconds)) {
    if (document.hidden) continue;
    await work().then(() => trouble(null), (error) => signal.aborted || trouble(error));
  }
}

// Calls back whenever the submission's event stream has news. EventSource cannot send a key.
export async function watch(id, signal, onNews) {
  for (; !signal.aborted; await pause(3)) {
    try {
      const reader = (await request(`/models/${id}/events`, {signal})).body.getReader();
      while (!(await reader.read()).done) onNews();
    } catch {
      // The page's next read says what is wrong.
    }
    onNews();
  }
}
