// The list of kernels, with the columns that the run's analyzers can fill.
import { meter, section } from "./dom.js";
import { badge, doubtBadge, weightOf } from "./findings.js";
import { kernelLink } from "./routes.js";
import { usedIn, wasteIn } from "./source.js";
import { filteredTable } from "./table.js";
import { timeColumn } from "./times.js";
import { bytes, percent, sum } from "./words.js";

function shareUsed(kernel) {
  const fetched = usedIn(kernel.sites, "global") * kernel.lineSize;
  return fetched ? sum(kernel.sites, (site) => site.bytesUsed) / fetched : null;
}

export function linesWord(kernels) {
  return kernels.every((kernel) => kernel.vendor === "nvidia") ? "sectors" : "lines";
}

function memoryColumns(kernels) {
  const lines = linesWord(kernels);
  const of = (space, title, measure, hint) => ({
    title,
    hint,
    missing: "No such access was measured",
    value: (kernel) => (usedIn(kernel.sites, space) ? measure(kernel.sites, space) : null),
  });
  return [
    of("global", `Used ${lines}`, usedIn, "Of global memory"),
    of("global", `Excess ${lines}`, wasteIn, "Beyond the fewest that could hold the bytes"),
    {
      title: "Bytes used",
      hint: "The share of the fetched bytes that some lane wanted",
      value: shareUsed,
      show: (_, share) => meter(share, percent(share)),
    },
    of("lds", "Bank passes", usedIn, "Of shared memory (LDS)"),
    of("lds", "Conflicts", wasteIn, "Bank passes beyond the ideal"),
  ];
}

function movedColumn(title, field) {
  const value = ({ heatmap }) =>
    heatmap.tensors.some((one) => one[field] !== null) ? sum(heatmap.tensors, (one) => one[field] ?? 0) : null;
  return { title, hint: "In its tensor arguments", missing: "Not counted", value, show: (_, count) => bytes(count) };
}

export function isPartial(kernel) {
  return kernel.gaps.length + kernel.omissions.length > 0;
}

function verdictOf(kernel, run) {
  const weight = kernel.faults.some((fault) => fault.isError) ? "fault" : weightOf(...kernel.sites);
  const isClean = run.hasFaults && !kernel.omissions.length && !kernel.faults.length;
  const causes = [...new Set(kernel.causes.map(({ cause }) => cause))];
  const own = weight ? badge(weight, { absorbed: "Absorbed" }[weight]) : isClean && badge("clean", "No faults");
  return [
    !(weight === "clean" && causes.length) && own,
    weight !== "fault" && kernel.faults.length > 0 && badge("minor", kernel.faults[0].kind),
    causes.map((cause) => badge("major", cause)),
    doubtBadge(...kernel.sites),
    isPartial(kernel) && badge("unmeasured", "In part"),
  ];
}

export function kernelsSection({ kernels, run }) {
  const columns = [
    { title: "Kernel", isText: true, value: (kernel) => kernel.name, show: kernelLink },
    (run.hasMemory || run.hasFaults || kernels.some(isPartial)) && {
      title: "Verdict",
      isText: true,
      hint: "The worst first",
      value: (kernel) => kernel.index,
      show: (kernel) => verdictOf(kernel, run),
    },
    { title: "Dispatches", value: (kernel) => kernel.dispatches },
    run.hasMemory && memoryColumns(kernels),
    !run.hasMemory && kernels[0].heatmap && [movedColumn("Read", "read"), movedColumn("Written", "written")],
    run.hasFaults && { title: "Faults", value: (kernel) => kernel.faults.length },
    kernels.some((kernel) => kernel.blocks) && {
      title: kernels[0].durationUnit === "cycles" ? "Cycles" : "Instructions",
      hint: "In basic blocks, summed over all waves",
      value: (kernel) => (kernel.blocks.length ? sum(kernel.blocks, (block) => block.duration) : null),
    },
    kernels.some((kernel) => kernel.times) && timeColumn("Time", (kernel) => kernel.times?.total),
  ]
    .flat()
    .filter(Boolean);

  const wordsOf = (kernel) => `${kernel.fullName} ${kernel.settings}`;
  return section("kernels", "Kernels", filteredTable("Kernels", columns, kernels, wordsOf));
}
