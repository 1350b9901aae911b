// Builds the page from elements and text nodes. Nothing is ever parsed as HTML, so names and replies stay text.

// h("a.button", {href}, "Text", child, [more]); null and false are left out.
export function h(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = parts[0]?.constructor === Object ? parts.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  return fill(element, parts);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

// Draws again only when the data has changed, and gives the focus back, so that a live page works from the keyboard.
export function live(element, draw) {
  let drawn;
  return (data) => {
    if (drawn === (drawn = JSON.stringify(data))) return;
    const focusable = () => [...element.querySelectorAll("a, button, [tabindex]")];
    const focused = focusable().includes(document.activeElement) && document.activeElement;
    fill(element, draw(data));
    const same = (each) => each.tagName === focused.tagName && (each.ariaLabel ?? each.textContent) === (focused.ariaLabel ?? focused.textContent);
    if (focused) (focusable().find(same) ?? focusable()[0])?.focus({preventScroll: true});
  };
}

export const card = (title, ...children) => h("section.card.stack", title && h("h2", title), children);
export const badge = (status) => h(`span.badge.${status}`, status);
// A healthy model needs no second badge.
export const healthBadge = (it) => it.health != null && it.health !== "healthy" && badge(it.health);
export const empty = (title, words, ...more) => h("div.card.stack.empty", h("h2", title), h("p.muted", words), more);
export const field = (label, control, hint) => h("label", label, control, hint && h("small", hint));
export const modelLink = (id) => h("a", {href: `#/models/${id}`}, id);
export const fixed = (value, digits = 2) => (value == null ? "–" : value.toFixed(digits));
export const percent = (share) => (share == null ? "–" : `${(100 * share).toFixed(1)}%`);
export const when = (time) => new Date(time).toLocaleString([], {dateStyle: "medium", timeStyle: "short"});

export const problem = (error) =>
  h("div.error", {role: "alert"}, h("p", h("strong", error.message)), error.remedy ? h("p", error.remedy) : null);

export const figures = (pairs) =>
  h("dl.figures", Object.entries(pairs).map(([name, value]) => h("div", h("dt", name), h("dd", value))));

// A column is "Title" or "Title|class|class".
export function table(name, columns, rows) {
  const parts = columns.map((column) => column.split("|"));
  const cell = (tag, at, content) => h([tag, ...parts[at].slice(1)].join("."), [content]);
  const head = h("tr", parts.map(([title], at) => cell("th", at, title)));
  const body = rows.map((row) => h("tr", row.map((content, at) => cell("td", at, content))));
  return h("div.scroll", {tabindex: 0, role: "region", "aria-label": name}, h("table", h("thead", head), h("tbody", body)));
}

// A form that is busy while its work runs, and shows what went wrong.
export function form(selector, work, ...children) {
  const outcome = h("div", {hidden: true});
  const element = h(selector, children, outcome);
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy === "true") return;
    const button = event.submitter ?? element.querySelector("button");
    const label = button.textContent;
    [element.ariaBusy, outcome.hidden, button.textContent] = ["true", true, `${label}…`];
    try {
      await work(Object.fromEntries(new FormData(element)), button);
    } catch (error) {
      fill(outcome, problem(error)).hidden = false;
    } finally {
      [element.ariaBusy, button.textContent] = ["false", label];
    }
  };
  return element;
}
