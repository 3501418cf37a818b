// The first view: the verdict, what to look at first, the kernels, and what was left out.
import { h, note, section, some } from "./dom.js";
import { coverageSection, faultsSection } from "./faults.js";
import { findingCard } from "./findings.js";
import { causesSection, gainsSection } from "./gains.js";
import { kernelsSection } from "./kernels.js";
import { rankingSection } from "./ranking.js";
import { rooflineSection } from "./roofline.js";
import { counted } from "./words.js";

const FIRST_CARDS = 3;

export function notMeasuredSection(report, first) {
  const lines = report.notMeasured;
  const draw = ([line, ...details]) =>
    h("li", line, details.length > 0 && some(h("ul"), details, 8, (one) => h("li", one)));
  return section(
    "not-measured",
    "Not measured",
    lines.length ? some(h("ul.plain"), lines, first, draw) : note("Nothing."),
  );
}

export function overview(report) {
  const { run, kernels, faults, findings, causes, performance } = report;
  const card = ([kernel, site, others]) => findingCard(kernels[kernel], kernels[kernel].sites[site], others);
  return [
    h(".title", h("h1", { tabindex: -1 }, run.verdict), h("p.quiet", run.measured)),
    faults.length > 0 && faultsSection(faults, run.faultsOpening, findings.length || performance ? 1 : FIRST_CARDS),
    performance && [
      rankingSection(performance),
      h(".columns", gainsSection(performance), rooflineSection(performance)),
    ],
    findings.length > 0 &&
      section(
        "findings",
        `${counted(findings.length, performance ? "memory finding" : "finding")}, the worst first`,
        some(h("ol.cards"), findings, FIRST_CARDS, card, 20),
      ),
    causes.length > 0 && !performance && causesSection(causes),
    kernels.length > 0 && !run.isOnlyPerformance && kernelsSection(report),
    run.hasFaults && coverageSection(run),
    notMeasuredSection(report, 10),
  ];
}
