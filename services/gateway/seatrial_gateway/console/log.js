// A submission's log. It opens at its newest line, and follows new ones unless the reader has scrolled up.
import {h, live} from "./dom.js";
import {card} from "./widgets.js";

const SHOWN_LINES = 500;
const NEAR_THE_END = 20;

function logLine(line) {
  const fields = Object.entries(line.fields).filter(([, value]) => value != null).map(([name, value]) => ` ${name}=${value}`);
  const time = new Date(line.timestamp).toLocaleTimeString([], {hour12: false});
  return h(`div.${line.level}-line`, h("span.muted", `${time} ${line.service} `), line.entry, h("span.muted", fields));
}

export function log() {
  const lines = h("div.logs", {tabindex: 0, role: "region", "aria-label": "Log"});
  const draw = live(lines, (logs) => (logs.length ? logs.map(logLine) : h("span.muted", "Nothing has been logged.")));
  const toTheEnd = () => (lines.scrollTop = lines.scrollHeight);

  // The first lines are drawn before the log is on the page, where it cannot scroll yet.
  const arrival = new ResizeObserver(() => {
    if (!lines.clientHeight) return;
    toTheEnd();
    arrival.disconnect();
  });
  arrival.observe(lines);

  function show(logs) {
    const wasAtTheEnd = lines.scrollHeight - lines.scrollTop - lines.clientHeight < NEAR_THE_END;
    draw(logs.slice(-SHOWN_LINES));
    if (wasAtTheEnd) toTheEnd();
  }
  return {element: card("Log", lines), show};
}
