// Reads the report, and shows the view that the address names.
import { customSection } from "./custom.js";
import { fill, h } from "./dom.js";
import { faultsSection } from "./faults.js";
import { kernelView } from "./kernel.js";
import { notMeasuredSection, overview } from "./overview.js";
import { rangesView } from "./ranges.js";
import { currentRoute, link } from "./routes.js";
import { timesSection } from "./times.js";
import { number } from "./words.js";

function readReport() {
  const report = JSON.parse(document.getElementById("report").textContent);
  report.kernels.forEach((kernel, index) => {
    Object.assign(kernel, { index, faults: [], passages: kernel.passages.map((at) => report.passages[at]) });
  });
  for (const fault of report.faults) {
    fault.kernel = report.kernels[fault.kernel];
    fault.kernel.faults.push(fault);
  }
  return report;
}

function tabsOf(report) {
  const { run, kernels, faults } = report;
  return [
    { path: "", title: "Overview", draw: () => overview(report) },
    run.hasFaults && {
      path: "faults",
      title: "Faults",
      count: faults.length,
      draw: () => faultsSection(faults, run.faultsOpening, 50),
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

  function show() {
    const { view, numbers } = currentRoute();
    const kernel = view === "kernel" && report.kernels[numbers[0]];
    const tab = !kernel && (tabs.find(({ path }) => path === view) ?? tabs[0]);
    links.forEach((one, at) => (one.ariaCurrent = tabs[at] === tab ? "page" : null));
    document.title = `${kernel ? kernel.name : report.run.command} – laneprobe`;
    fill(
      main,
      report.run.notices.map((text) => h("p.notice", text)),
      kernel ? kernelView(report, kernel, numbers[1]) : tab.draw(),
    );
    // A long kernel's listing scrolls by itself, and starts at the chosen line.
    const [listing, line] = [".source", "[aria-expanded=true], main > #source .fault"].map((selector) =>
      main.querySelector(selector),
    );
    if (line) listing.scrollTop = line.offsetTop - listing.clientHeight / 3;
  }

  addEventListener("hashchange", () => {
    show();
    scrollTo(0, 0);
    main.querySelector("h1")?.focus({ preventScroll: true });
  });
  fill(document.getElementById("page"), header, main);
  show();
}

start();
