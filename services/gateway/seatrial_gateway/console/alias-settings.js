// The forms that change an alias without moving it. A canary goes on through all of them.
import {forceCheckbox, REFUSALS_OF_A_MODEL, whyField} from "./aliases.js";
import {send} from "./api.js";
import {h, live} from "./dom.js";
import {field, form, input, onlyWhen, select} from "./forms.js";
import {card} from "./widgets.js";

const RECORDING = [["off", "Do not keep them"], ["on", "Keep them"]];

const namesIn = (text, separator) => text.split(separator).map((each) => each.trim()).filter(Boolean);

function fallbacksForm(fallbacks, me) {
  const list = input("fallbacks", {
    value: fallbacks.join(", "),
    title: "Fallbacks should be ids of models, with commas between them.",
    "data-errors": REFUSALS_OF_A_MODEL,
  });
  return {
    title: "When its model does not answer",
    button: "Save fallbacks",
    fields: [
      field("Fallbacks", list, "Ids, in the order to try them. The word previous means what it would roll back to. Leave it empty to fail instead."),
      me.admin && forceCheckbox(),
    ],
    bodyOf: (typed) => ({fallbacks: namesIn(typed.fallbacks, /[\s,]/), force: "force" in typed}),
  };
}

function accessForm({developer_uid: developer, readers}) {
  return {
    title: "Access",
    button: "Save access",
    fields: [
      field("Developer", input("developer_uid", {value: developer}), "The name of the key that may move it. Leave it empty for admins only."),
      field("Readers", input("readers", {value: readers.join(", ")}), "The names of the keys that may read, backtest and export its requests, with commas between them."),
    ],
    bodyOf: (typed) => ({developer_uid: typed.developer_uid.trim(), readers: namesIn(typed.readers, ",")}),
  };
}

function recordingForm(record) {
  const content = select("content", RECORDING, record.content ? "on" : "off");
  const amount = {type: "number", step: "any", min: 0, required: true};
  const percentage = Number((100 * record.sample).toPrecision(12));
  function bodyOf(typed) {
    if (typed.content === "off") return {record: {...record, content: false}};
    return {record: {content: true, sample: typed.sample / 100, keep_days: Number(typed.keep_days)}};
  }
  return {
    title: "Recording",
    button: "Save recording",
    fields: [
      field("Prompts and replies", content, "Every request is logged. Its text is kept only if you choose so here."),
      onlyWhen(content, (value) => value === "on", h("div.grid",
        field("Percentage of requests", input("sample", {...amount, max: 100, value: percentage})),
        field("Days to keep them", input("keep_days", {...amount, value: record.keep_days})))),
    ],
    bodyOf,
  };
}

// Each form is drawn again only when its own setting changes, so that nothing else wipes what is being typed.
export function aliasSettings(me, refresh) {
  const element = h("div.pair");

  function part(describe) {
    const holder = element.appendChild(h("div.part"));
    return live(holder, ({name, setting}) => {
      if (!setting) return null;
      const {title, button, fields, bodyOf} = describe(setting, me);
      async function save(typed) {
        await send("PUT", `/aliases/${name}`, {...bodyOf(typed), why: typed.why.trim() || undefined});
        await refresh();
      }
      const settingsForm = form("form.stack", save, fields, whyField(), h("div", h("button", button)));
      settingsForm.ariaLabel = title;
      return card(title, settingsForm);
    });
  }
  const [drawFallbacks, drawAccess, drawRecording] = [fallbacksForm, accessForm, recordingForm].map(part);

  function show({name, fallbacks, developer_uid, readers, record}, mayMove) {
    element.hidden = !mayMove;
    drawFallbacks({name, setting: mayMove && fallbacks});
    drawAccess({name, setting: me.admin && {developer_uid, readers}});
    drawRecording({name, setting: me.admin && record});
  }
  return {element, show};
}
