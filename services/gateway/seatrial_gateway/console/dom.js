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
  const focusable = () => [...element.querySelectorAll("a, button, summary, [tabindex]")];
  const identity = (each) => `${each.tagName} ${each.href ?? each.ariaLabel ?? each.textContent}`;
  let drawn;
  return (data) => {
    if (drawn === JSON.stringify(data)) return;
    drawn = JSON.stringify(data);
    const focused = focusable().includes(document.activeElement) && identity(document.activeElement);
    fill(element, draw(data));
    if (focused) (focusable().find((each) => identity(each) === focused) ?? focusable()[0])?.focus({preventScroll: true});
  };
}
