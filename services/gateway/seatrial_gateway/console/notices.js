// Errors at the top of the page. They outlast any redrawing, and stay until they are dismissed or the page is left.
import {h} from "./dom.js";
import {problem} from "./widgets.js";

export const notices = h("div.notices.stack.tight");

// Shows an error, and returns its element. One that says the same as an earlier one takes its place.
export function notify(error) {
  const notice = problem(error);
  function dismiss() {
    notice.remove();
    document.querySelector("main").focus({preventScroll: true});
  }
  notice.append(h("button", {type: "button", onclick: dismiss}, "Dismiss"));
  [...notices.children].find((each) => each.textContent === notice.textContent)?.remove();
  notices.append(notice);
  return notice;
}
