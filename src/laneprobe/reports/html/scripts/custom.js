// The rows that a custom analyzer gave.
import { note, section } from "./dom.js";
import { kernelLink } from "./routes.js";
import { table } from "./table.js";
import { counted, number } from "./words.js";

/** Its figures are of no known kind, so small ones keep their digits. */
const PRECISE = new Intl.NumberFormat("en", {
  maximumFractionDigits: 2,
  maximumSignificantDigits: 6,
  roundingPriority: "morePrecision",
});

export function customSection({ name, columns, rows, leftOut }, kernels) {
  const own = columns.map((title, at) => ({
    title,
    isText: !rows.some((row) => typeof row.cells[at] === "number"),
    value: (row) => row.cells[at],
    show: (_, value) => (typeof value === "number" ? PRECISE.format(value) : value),
  }));
  const all = [
    { title: "Dispatch", value: (row) => row.dispatch },
    {
      title: "Kernel",
      isText: true,
      value: (row) => kernels[row.kernel].name,
      show: (row) => kernelLink(kernels[row.kernel]),
    },
    ...own,
  ];
  return section(
    "custom",
    name,
    leftOut > 0 &&
      note(
        `These are the first ${number(rows.length)} rows. -t csv and -t json also give the ${counted(leftOut, "other")}.`,
      ),
    rows.length ? table(name, all, rows) : note("It gave no rows."),
  );
}
