// Reads the report, and shows the view that the address names.
import { customSection } from "./custom.js";
import { fill, h } from "./dom.js";
import { coverageSection, faultsSection } from "./faults.js";
import { kernelView, showChoice } from "./kernel.js";
import { notMeasuredSection, overview } from "./overview.js";
import { rangesView } from "./ranges.js";
import { currentRoute, link } from "./routes.js";
import { timesSection } from "./times.js";
import { number } from "./words.js";

/** Replaces the places in lists by what they stand for. */
function linkPerformance({ shapes, ranking, findings }, kernels) {
  shapes.forEach((shape, index) => {
    Object.assign(shape, { index, kernel: kernels[shape.kernel], ranked: [] });
    shape.kernel.shapes.push(shape);
  });
  for (const row of ranking) row.shapes = row.shapes.map((at) => shapes[at]);
  findings.forEach((run, at) => {
    Object.assign(run, { number: at + 1, shape: shapes[run.shape], finding: shapes[run.shape].findings[run.finding] });
    if (run.finding.matters) for (const index of run.shapes) shapes[index].ranked.push(run);
  });
}

function readReport() {
  const report = JSON.parse(document.getElementById("report").textContent);
  report.kernels.forEach((kernel, index) => {
    Object.assign(kernel, {
      index,
      faults: [],
      causes: [],
      shapes: [],
      passages: kernel.passages.map((at) => report.passages[at]),
    });
  });
  report.faults.forEach((fault, at) => {
    Object.assign(fault, { number: at + 1, kernels: fault.kernels.map((index) => report.kernels[index]) });
    for (const kernel of fault.kernels) kernel.faults.push(fault);
  });
  report.causes.forEach((cause, at) => {
    Object.assign(cause, { number: at + 1, kernels: cause.kernels.map((index) => report.kernels[index]) });
    for (const kernel of cause.kernels) kernel.causes.push(cause);
  });
  if (report.performance) linkPerformance(report.performance, report.kernels);
  return report;
}

/** The kernel that an address names, and what it chooses in that. Faults, causes and findings count from 1. */
function choiceOf({ kernels, faults, causes, performance }, view, [first, second, ...rest]) {
  if (view === "kernel" && !rest.length) {
    const [kernel, site] = [kernels[first], kernels[first]?.sites[second]];
    return kernel && (site || second === undefined) && { kernel, site };
  }
  if (second !== undefined) return null;
  const [fault, cause] = [faults[first - 1], causes[first - 1]];
  const [shape, run] = [performance?.shapes[first], performance?.findings[first - 1]];
  if (view === "fault") return fault?.kernels[0] && { kernel: fault.kernels[0], fault };
  if (view === "cause") return cause && { kernel: cause.kernels[0], finding: cause };
  if (view === "shape") return shape && { kernel: shape.kernel, shape };
  return view === "finding" && run && { kernel: run.shape.kernel, shape: run.shape, finding: run.finding };
}

function nothingView(path) {
  return [
    h("h1", { tabindex: -1 }, "Nothing in this report has that address."),
    h("p", h("code", `#${path}`), " may be from the report of another run. ", link("", "Go to the overview")),
  ];
}

function tabsOf(report) {
  const { run, kernels, faults } = report;
  return [
    { path: "", title: "Overview", draw: () => overview(report) },
    run.hasFaults && {
      path: "faults",
      title: "Faults",
      count: faults.length,
      draw: () => [faultsSection(faults, run.faultsOpening, 50), coverageSection(run)],
    },
    kernels.some((kernel) => kernel.times) && {
      path: "times",
      title: "Dispatch times",
      draw: () => timesSection(kernels),
    },
    report.ranges && { path: "ranges", title: "Ranges", draw: () => rangesView(report) },
    report.custom.map((one, at) => ({
      path: `custom-${at}`,
      title: one.name,
      draw: () => customSection(one, kernels),
    })),
    {
      path: "left-out",
      title: "Not measured",
      count: report.notMeasured.length,
      draw: () => notMeasuredSection(report, 200),
    },
  ]
    .flat()
    .filter(Boolean);
}

function themeButton() {
  const isDark = () =>
    (document.documentElement.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "")) ===
    "dark";
  const onclick = () => (document.documentElement.dataset.theme = isDark() ? "light" : "dark");
  return h(
    "button.theme",
    { type: "button", "aria-label": "Switch between light and dark", title: "Light or dark", onclick },
    "◐",
  );
}

function start() {
  const report = readReport();
  const tabs = tabsOf(report);
  const links = tabs.map((tab) => link(tab.path, tab.title, tab.count > 0 && h("span.count", number(tab.count))));
  const main = h("main");
  const header = h(
    "header",
    h("strong.brand", "laneprobe"),
    h("nav", { "aria-label": "Views" }, links),
    h(
      "span.run",
      h("code.command", { title: report.run.command }, report.run.command),
      report.run.engines.map((text) => h("span.engine", text)),
    ),
    themeButton(),
  );

  /** A tab's elements are kept, and with them its order, its filter, what was unfolded, and where the user was. */
  let tab;

  function show(isFirst) {
    if (tab) tab.left = { top: scrollY, focused: main.contains(document.activeElement) && document.activeElement };
    const { path, view, numbers } = currentRoute();
    const choice = choiceOf(report, view, numbers);
    tab = tabs.find((other) => other.path === path);
    links.forEach((anchor, at) => (anchor.ariaCurrent = tabs[at] === tab ? "page" : null));
    document.title = `${choice ? choice.kernel.name : report.run.command} – laneprobe`;
    fill(
      main,
      report.run.notices.map((text) => h("p.notice", text)),
      choice ? kernelView(report, choice.kernel, choice) : tab ? (tab.elements ??= tab.draw()) : nothingView(path),
    );
    scrollTo(0, tab?.left?.top ?? 0);
    if (!isFirst) (tab?.left?.focused || main.querySelector("h1"))?.focus({ preventScroll: true });
    if (choice) showChoice(main, choice);
  }

  history.scrollRestoration = "manual";
  addEventListener("hashchange", () => show(false));
  fill(document.getElementById("page"), header, main);
  show(true);
}

start();
