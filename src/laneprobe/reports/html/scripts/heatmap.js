// Heatmap: a strip for each tensor, from its first byte to its last. Height and shade both show how busy a part is.
import { h, note, roving, section } from "./dom.js";
import { table } from "./table.js";
import { bytes, counted, most, number } from "./words.js";

function accessesOf(cell) {
  return cell.reads + cell.writes + cell.atomics;
}

function describeCell(cell) {
  const kinds = [
    ["reads", "lane read"],
    ["writes", "write"],
    ["atomics", "atomic"],
  ];
  return `${cell.label}: ${kinds.map(([field, noun]) => counted(cell[field], noun)).join(", ")}`;
}

function strip(tensor, busiest, readout) {
  const cells = tensor.cells.map((cell) => {
    const attributes = {
      role: "img",
      "aria-label": describeCell(cell),
      "--size": cell.bytes,
      "--height": accessesOf(cell) / cell.bytes / busiest,
    };
    return h("span.cell", { ...attributes, class: !accessesOf(cell) && "untouched" }, h("span"));
  });
  const choose = (at) => (readout.textContent = `${tensor.name}, ${describeCell(tensor.cells[at])}`);
  return h(
    ".tensor",
    h("code", tensor.name),
    h(".strip", { role: "group", "aria-label": tensor.name }, roving(cells, choose)),
  );
}

export function heatmapSection(kernel) {
  const { tensors, pageSize, strips, isApproximate } = kernel.heatmap;
  if (!strips.length && !tensors.length)
    return section("heatmap", "Heatmap", note("No access to global memory was measured."));
  const busiest =
    most(
      strips.flatMap((one) => one.cells),
      (cell) => accessesOf(cell) / cell.bytes,
    ) || 1;
  const readout = h(
    "p.readout",
    { "aria-live": "polite" },
    "Point at a page, or step through them with the arrow keys.",
  );
  const inBytes = (title, field, hint) => ({
    title,
    hint,
    value: (one) => one[field],
    show: (_, value) => h("span", { title: counted(value, "byte") }, bytes(value)),
  });
  const columns = [
    { title: "Tensor", isText: true, value: (one) => one.name },
    inBytes("Size", "size"),
    inBytes("Touched", "touched", "Each byte counts once in a launch"),
    inBytes("Read", "read"),
    inBytes("Written", "written"),
    {
      title: "Times re-read",
      value: (one) => one.timesReread,
      hint: "How often a byte that was read was read again in the same launch",
    },
  ];
  const isCoarse = strips.every((one) => one.cells.length < 8);
  return section(
    "heatmap",
    "Heatmap",
    strips.length > 0 && [
      note(
        `Each tensor from its first byte to its last, in pages of ${bytes(pageSize)}. `,
        `The tallest bar is ${number(busiest * 1024)} lane accesses for each KiB, and hatched parts had none.`,
        isApproximate && " Launches placed a tensor differently against the pages, so its bars overlap.",
        isCoarse && " A smaller --page-size gives a finer map.",
      ),
      h(
        ".tensors",
        strips.map((one) => strip(one, busiest, readout)),
      ),
      readout,
    ],
    tensors.length > 0 && table("Tensors", columns, tensors),
    kernel.dispatches > 1 &&
      note(`All figures, sizes too, are summed over ${counted(kernel.dispatches, "dispatch", "dispatches")}.`),
  );
}
