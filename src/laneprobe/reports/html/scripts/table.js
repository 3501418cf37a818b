// A table that sorts by any column. It draws a bounded number of rows at a time, so that a long one opens at once.
import { fill, h } from "./dom.js";
import { number } from "./words.js";

const ROWS_AT_ONCE = 100;
const COLLATOR = new Intl.Collator("en", { numeric: true });

/** What is missing comes last, in either direction. */
function compare(a, b, direction) {
  const [noA, noB] = [a, b].map((value) => value === null || value === undefined);
  if (noA || noB) return noA - noB;
  return direction * (typeof a === "number" && typeof b === "number" ? a - b : COLLATOR.compare(a, b));
}

function tableCell(column, row) {
  const value = column.value(row);
  const missing = h("span.quiet", { title: column.missing ?? "None" }, "–");
  const plain = typeof value === "number" ? number(value) : value;
  return h(
    column.isText ? "td" : "td.number",
    plain === null || plain === undefined ? missing : (column.show?.(row, value) ?? plain),
  );
}

/**
 * A column has a `title` and a `value(row)`, and may have `show(row, value)`, `hint`, `missing` and `isText`.
 * `order` holds the index that it is sorted `by`, and the `direction`. A caller that keeps it keeps the user's choice.
 */
export function table(label, columns, rows, order = {}) {
  let limit = ROWS_AT_ONCE;
  const body = h("tbody");
  const more = h("button.more", { type: "button", onclick: showAll });
  const heads = columns.map((column, at) => {
    const button = h("button", { type: "button", title: column.hint, onclick: () => sortBy(at) }, column.title);
    return h(column.isText ? "th" : "th.number", { scope: "col" }, button);
  });

  function showAll() {
    const first = limit;
    limit = Infinity;
    draw();
    (body.rows[first].querySelector("a") ?? scroller).focus();
  }

  function sortBy(at) {
    order.direction = order.by === at ? -order.direction : columns[at].isText ? 1 : -1;
    order.by = at;
    draw();
  }

  function draw() {
    const by = columns[order.by];
    const sorted = by ? [...rows].sort((a, b) => compare(by.value(a), by.value(b), order.direction)) : rows;
    heads.forEach((head, at) => {
      head.ariaSort = columns[at] !== by ? null : order.direction > 0 ? "ascending" : "descending";
    });
    fill(
      body,
      sorted.slice(0, limit).map((row) =>
        h(
          "tr",
          columns.map((column) => tableCell(column, row)),
        ),
      ),
    );
    more.hidden = rows.length <= limit;
    more.textContent = `Show all ${number(rows.length)} rows`;
  }

  const scroller = h(
    ".scroller",
    { tabindex: -1 },
    h("table", { "aria-label": label }, h("thead", h("tr", heads)), body),
  );
  draw();
  return h("", scroller, more);
}
