// Tables. On a phone each row becomes a block whose cells carry their titles, so nothing is cut off.
import {h, live} from "./dom.js";
import {count} from "./words.js";

const PAGE = 50;

// A column has a `title` and a `cell(row)`. With `by(row)`, a sortable table can be sorted by it.
export const text = (title, cell, by) => ({title, cell, by});
export const number = (title, by, format) => ({title, by, cell: (row) => format(by(row), row), isNumber: true});

export function table(name, columns, rows, header = (column) => [column.title]) {
  const tag = (kind, column) => (column.isNumber ? `${kind}.number` : kind);
  const cells = (row) => columns.map((each) => h(tag("td", each), {"data-title": each.title}, h("div", each.cell(row))));
  const head = h("tr", columns.map((each) => h(tag("th", each), ...header(each))));
  return h("table", {"aria-label": name}, h("thead", head), h("tbody", rows.map((row) => h("tr", cells(row)))));
}

// Rows without a value come last, in either direction.
function sorted(rows, by, sign) {
  const order = (a, b) => (typeof a === "string" ? a.localeCompare(b, "en", {numeric: true}) : a - b);
  const known = rows.filter((row) => by(row) != null).sort((a, b) => sign * order(by(a), by(b)));
  return [...known, ...rows.filter((row) => by(row) == null)];
}

// Says which rows are shown, beside buttons that call `turnTo` with the index of another page's first row.
export const pager = ({first, shown, total, size}, turnTo, order = "") => h("div.row",
  h("span.muted.grow", `${count(first + 1)} to ${count(first + shown)} of ${count(total)}${order}`),
  first > 0 && h("button", {onclick: () => turnTo(Math.max(0, first - size))}, "Previous page"),
  first + size < total && h("button", {onclick: () => turnTo(first + size)}, "Next page"));

// A table that the user sorts and pages through. Give `show` the rows whenever they may have changed.
export function sortable(name, columns, {query, remember}, ifEmpty) {
  const element = h("div.stack");
  let rows = [];
  const sort = () => query.get("sort") ?? "";

  function header(column) {
    if (!column.by) return [column.title];
    const [up, down] = [column.title, `-${column.title}`];
    const [usual, other] = column.isNumber ? [down, up] : [up, down];
    function onclick() {
      remember("sort", sort() === usual ? other : usual);
      turnTo(0);
    }
    return [{"aria-sort": {[up]: "ascending", [down]: "descending"}[sort()]}, h("button", {onclick}, column.title)];
  }

  const draw = live(element, ({shown, total, first}) => (total === 0 ? ifEmpty() : [
    table(name, columns, shown, header),
    total > PAGE && pager({first, shown: shown.length, total, size: PAGE}, turnTo),
  ]));

  // The page is in the address, so that Back and a reload return to it.
  function turnTo(first) {
    remember("page", first && first / PAGE + 1);
    redraw();
  }

  function redraw() {
    const wanted = (Math.trunc(query.get("page")) - 1) * PAGE;
    const first = wanted > 0 && wanted < rows.length ? wanted : 0;
    const by = columns.find((column) => column.title === sort().replace(/^-/, ""))?.by;
    const ordered = by ? sorted(rows, by, sort().startsWith("-") ? -1 : 1) : rows;
    draw({shown: ordered.slice(first, first + PAGE), total: rows.length, first, sort: sort()});
  }

  function show(current, {fromTheTop} = {}) {
    rows = current;
    if (fromTheTop) turnTo(0);
    else redraw();
  }
  return {element, show};
}

// Whether each typed word is in one of the texts.
export function matches(typed, ...texts) {
  const all = texts.flat().join(" ").toLowerCase();
  return typed.toLowerCase().split(/\s+/).every((word) => all.includes(word));
}
