// Puts what is wrong with a form beside its fields, in the form's words.
//
// The gateway names a field by its path, such as `generation_params.top_p`. That belongs to the control whose `name` is
// a part of the path. A control's `data-errors` may list further API fields and error codes that belong to it, and its
// `title` says what form its value must have.
import {h} from "./dom.js";
import {reworded} from "./rewording.js";
import {labelFor} from "./words.js";

const NAMED_FAULT = /^([\w-]+(?:\.[^:]*)?): (.+)$/s;
const BETWEEN_FAULTS = /; (?=[\w-]+(?:\.[^:;]*)?: )/;

// An error that a form's own work throws about one of its controls.
export const fieldError = (name, message) => Object.assign(new Error(message), {field: name});

// A control under `hidden` does not apply to what has been chosen, unlike one in a closed section.
const controlsOf = (form) => [...form.elements].filter((each) => each.name && !each.disabled && !each.closest("[hidden]"));
const labelOf = (control) => control.labels?.[0]?.textContent ?? control.ariaLabel ?? "This";
const sentence = (text) => (/[.?!]$/.test(text) ? text : `${text}.`);

function controlFor(form, names) {
  const owns = (control, name) => control.name === name || control.dataset.errors?.split(" ").includes(name);
  return names.map((name) => controlsOf(form).find((control) => owns(control, name))).find(Boolean);
}

function explain(control, fault) {
  const label = labelOf(control);
  if (fault.includes("should match pattern") && control.title) return control.title;
  if (fault === "required") return `${label} must be filled in.`;
  const text = reworded(fault).replace(/^(String|List|Dictionary|Value) /, "").replace(" after validation", "");
  return sentence(/^(should|is|has|must|cannot) /.test(text) ? `${label} ${text}` : `${label}: ${text}`);
}

function complaintOf(control) {
  const {validity, min, max} = control;
  const label = labelOf(control);
  if (validity.badInput) return `${label} should be ${control.type === "number" ? "a number" : "complete"}.`;
  if (validity.valueMissing) return `${label} must be ${control.options ? "chosen" : "filled in"}.`;
  if (validity.rangeUnderflow) return `${label} should be at least ${min}.`;
  if (validity.rangeOverflow) return `${label} should be at most ${max}.`;
  if (validity.stepMismatch) return `${label} should be a whole number.`;
  return (validity.patternMismatch && control.title) || `${label}: ${control.validationMessage}`;
}

function clear(control) {
  const id = control.getAttribute("aria-errormessage");
  if (!id) return;
  document.getElementById(id)?.remove();
  const others = control.getAttribute("aria-describedby").replace(id, "").trim();
  for (const name of ["aria-invalid", "aria-errormessage", "aria-describedby"]) control.removeAttribute(name);
  if (others) control.setAttribute("aria-describedby", others);
}

let marks = 0;

function mark(control, text) {
  if (control.ariaInvalid) return;
  const id = `fault-${++marks}`;
  const fault = h("p.fault", {id, role: "alert"}, text);
  if (control.closest(".field")) control.after(fault);
  else (control.closest(".row, .check") ?? control).after(fault);
  control.ariaInvalid = "true";
  control.setAttribute("aria-errormessage", id);
  control.setAttribute("aria-describedby", `${id} ${control.getAttribute("aria-describedby") ?? ""}`.trim());
  control.addEventListener("input", () => clear(control), {once: true});
  for (let part = control.closest("details"); part; part = part.parentElement.closest("details")) part.open = true;
}

function focusFirstFault(form) {
  const first = form.querySelector("[aria-invalid]");
  first?.focus({preventScroll: true});
  first?.scrollIntoView({block: "center"});
}

// Marks the controls that the browser finds invalid, and returns whether the form may be sent.
export function validate(form) {
  [...form.elements].forEach(clear);
  const invalid = controlsOf(form).filter((control) => control.willValidate && !control.validity.valid);
  for (const control of invalid) mark(control, complaintOf(control));
  focusFirstFault(form);
  return invalid.length === 0;
}

function placeEach(form, message) {
  const left = [];
  for (const fault of message.split(BETWEEN_FAULTS)) {
    const [, path, text] = fault.match(NAMED_FAULT) ?? [];
    const control = path && controlFor(form, [path, ...path.split(".")]);
    if (control) mark(control, explain(control, text));
    else left.push(path ? sentence(`${labelFor(path.split(".").findLast(isNaN))}: ${reworded(text)}`) : fault);
  }
  return left;
}

// Marks the controls that an error is about. Returns what is left of the error, or null.
export function place(form, error) {
  if (!form.isConnected) return error;
  const owner = controlFor(form, [error.field, error.code].filter(Boolean));
  let left = [error.message];
  if (owner) {
    mark(owner, [error.message, error.remedy].filter(Boolean).map(reworded).join(" "));
    left = [];
  } else if (error.status === 400) {
    left = placeEach(form, error.message);
  }
  focusFirstFault(form);
  return left.length ? {message: left.join(" "), remedy: error.remedy} : null;
}
