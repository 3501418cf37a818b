// The view of one kernel.
import { facts, fill, h, note, section } from "./dom.js";
import { faultsSection } from "./faults.js";
import { heatmapSection } from "./heatmap.js";
import { isPartial } from "./kernels.js";
import { link, remember } from "./routes.js";
import { siteCounts, siteDetail } from "./site.js";
import { sourceListing } from "./source.js";
import { blocksSection, kernelTimesSection } from "./times.js";
import { counted, where } from "./words.js";

/** The source and the chosen site, side by side. */
function workbench(kernel, first) {
  const source = h("section.panel", { id: "source", "aria-label": "Source" });
  const detail = h("section.panel", { id: "site", "aria-label": "The chosen access" });
  const counts = h("section.panel", { id: "counts", "aria-label": "Its counts" });

  function draw(site) {
    const focused = document.activeElement?.dataset.key;
    const scrolled = source.querySelector(".source")?.scrollTop;
    fill(source, h("h2", "Source"), sourceListing(kernel, site, choose));
    if (site) {
      fill(detail, siteDetail(kernel, site));
      fill(counts, h("h2", h("code", site.instruction), " in all its executions"), siteCounts(kernel, site));
    }
    source.querySelector(".source").scrollTop = scrolled;
    [...source.querySelectorAll("[data-key]")]
      .find((button) => button.dataset.key === focused)
      ?.focus({ preventScroll: true });
  }

  function choose(site) {
    remember(`kernel/${kernel.index}/${kernel.sites.indexOf(site)}`);
    draw(site);
  }

  draw(first);
  return first ? h(".workbench", source, detail, counts) : source;
}

function gapsSection(kernel) {
  const gaps = kernel.gaps.map((gap) => h("li", h("code", gap.instruction), ` at ${where(gap.place)}: ${gap.reason}`));
  return section(
    "not-measured",
    "Not measured",
    h(
      "ul.plain",
      kernel.omissions.map((line) => h("li", line)),
      gaps,
    ),
  );
}

export function kernelView(report, kernel, siteIndex) {
  const dispatches = counted(kernel.dispatches, "dispatch", "dispatches");
  return [
    h(
      ".title",
      h("p.crumbs", link("", "← All kernels")),
      h("h1", { tabindex: -1 }, kernel.name),
      h(
        "p.quiet",
        [kernel.settings, dispatches, `engine ${kernel.engine}, target ${kernel.target}`].filter(Boolean).join(" · "),
      ),
    ),
    facts([
      ["Made by torch.compile from", kernel.origin],
      ["Source nodes", kernel.sourceNodes],
    ]),
    isPartial(kernel) && h("p.notice", "Some of this kernel's work was not measured. It is listed at the end."),
    kernel.faults.length > 0 && faultsSection(kernel.faults, [], 3),
    kernel.passages.length > 0 && workbench(kernel, kernel.sites[siteIndex] ?? kernel.sites[0]),
    report.run.hasMemory && !kernel.sites.length && note("No memory access of this kernel was measured."),
    kernel.heatmap && heatmapSection(kernel),
    kernel.blocks && blocksSection(kernel),
    kernel.times && kernelTimesSection(kernel),
    isPartial(kernel) && gapsSection(kernel),
  ];
}
