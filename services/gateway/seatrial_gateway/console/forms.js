// Forms and their controls.
import {isAboutTheKey} from "./api.js";
import {h} from "./dom.js";
import {place, validate} from "./faults.js";
import {notify} from "./notices.js";

export const input = (name, more) => h("input", {name, autocomplete: "off", spellcheck: "false", ...more});

// The options are pairs of a value and its words.
export const select = (name, options, chosen, more) =>
  h("select", {name, ...more}, options.map(([value, words]) => h("option", {value, selected: value === chosen}, words)));

export const checkbox = (name, words, checked, more) =>
  h("label.check", h("input", {type: "checkbox", name, checked, ...more}), words);

export const textarea = (name, text, more) => h("textarea", {name, rows: 2, spellcheck: "false", ...more}, text);

let fields = 0;

export function field(label, control, hint) {
  control.id = `field-${++fields}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h("div.field", h("label", {for: control.id}, label), control, hint && h("small", {id: `${control.id}-hint`}, hint));
}

export const section = (title, open, ...children) => h("details", {open}, h("summary", title), h("div.stack", children));

// Fields that apply only while another control's value passes a test. Otherwise they are neither shown, checked nor sent.
export function onlyWhen(control, applies, ...children) {
  const group = h("fieldset.stack", children);
  const adapt = () => (group.hidden = group.disabled = !applies(control.value));
  control.addEventListener("input", adapt);
  adapt();
  return group;
}

// A form that is busy while its work runs. An error about a field goes beside it, and any other becomes a notice.
export function form(selector, work, ...children) {
  const element = h(selector, {novalidate: true}, children);
  let notice;
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy === "true" || !validate(element)) return;
    element.ariaBusy = "true";
    notice?.remove();
    try {
      await work(Object.fromEntries(new FormData(element)), event.submitter);
    } catch (error) {
      const unplaced = place(element, error);
      if (unplaced && !isAboutTheKey(error)) notice = notify(unplaced);
    } finally {
      element.ariaBusy = "false";
    }
  };
  return element;
}
