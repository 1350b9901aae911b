// A field in which to choose a model, with the health of the one that is chosen.
import {fill, h, live} from "./dom.js";
import {field, select} from "./forms.js";
import {health} from "./health.js";
import {titleOf} from "./words.js";

// Give `show` the models' rows whenever they may have changed. `chosen` stays an option even if it is not among them.
export function modelChoice(label, name, {chosen, ...more} = {}) {
  const control = select(name, [], null, more);
  const state = h("div");
  const showHealth = () => fill(state, control.value ? health({submission_id: control.value}) : null);
  control.addEventListener("input", showHealth);

  const draw = live(control, (options) => {
    const current = control.options.length ? control.value : chosen ?? "";
    const all = new Map([["", "Choose one"], ...options]);
    if (!all.has(current)) all.set(current, current);
    return [...all].map(([value, words]) => h("option", {value, selected: value === current}, words));
  });
  function show(rows) {
    draw(rows.map((row) => [row.submission_id, `${titleOf(row)} (${row.submission_id})`]));
    if (!state.hasChildNodes()) showHealth();
  }
  const element = field(label, control);
  element.append(state);
  return {element, control, show};
}
