// A kernel's source, shaded by each line's waste. A line opens to show the instructions behind it.
// Performance's findings, other causes and the chosen fault stand under their lines.
import { h, legend, note } from "./dom.js";
import { faultWeight } from "./faults.js";
import { badge, compilerBadge, doubtBadge, weightOf } from "./findings.js";
import { gainBadge, gainRemark } from "./gains.js";
import { costOf, counted, decimalBytes, grouped, most, number, percent, sum, wasteOf, where } from "./words.js";

const SPACES = ["global", "lds"];

export function wasteIn(sites, space) {
  return sum(sites, (site) => (site.space === space ? site.used - site.ideal : 0));
}

export function usedIn(sites, space) {
  return sum(sites, (site) => (site.space === space ? site.used : 0));
}

function lineKey(place) {
  return `${place.line} ${place.file}`;
}

/** Scrolls the listing to a line, which a long one does by itself. */
export function scrollListing(line) {
  const listing = line.closest(".source");
  listing.scrollTop = line.offsetTop - listing.clientHeight / 4;
}

/** Brings a line into view, with what stands under it, and gives it the focus. */
export function showLine(line) {
  scrollListing(line);
  if (line.nextElementSibling?.matches(".remark")) line.nextElementSibling.scrollIntoView({ block: "nearest" });
  line.scrollIntoView({ block: "nearest" });
  if (!line.matches("button")) line.tabIndex = -1;
  line.focus({ preventScroll: true });
}

/** Leads to the lines of these places in the listing of this view. */
export function sourceButton(places, text) {
  const onclick = () => {
    const keys = places.map(lineKey);
    const lines = [...document.querySelectorAll(".source-line")];
    const own = lines.filter((line) => line.classList.toggle("chosen", keys.includes(line.dataset.key)));
    if (own.length) showLine(own[0]);
  };
  return h("button.link", { type: "button", title: "Show in the source", onclick }, text);
}

function instructionButton(kernel, site, chosen, choose) {
  const cost = `${costOf(site.used, site, kernel)}, ${number(site.ideal)} needed`;
  return h(
    "button.instruction",
    {
      type: "button",
      "aria-pressed": `${site === chosen}`,
      "data-key": `site ${kernel.sites.indexOf(site)}`,
      onclick: () => choose(site),
    },
    h("code", site.instruction, site.instructions > 1 && ` ×${site.instructions}`),
    h("span.cost", cost),
    badge(weightOf(site), { absorbed: "Absorbed" }[weightOf(site)]),
    doubtBadge(site),
    compilerBadge(site),
  );
}

/** The share of all the kernel's lines, or of its passes, that these sites waste. */
function heatOf(sites, kernel) {
  const shares = SPACES.map((space) => wasteIn(sites, space) / (usedIn(kernel.sites, space) || 1));
  return Math.max(...shares);
}

function marksOf(kernel, sites, faults, gaps, hasCause) {
  const wasteful = SPACES.filter((space) => wasteIn(sites, space));
  const weight = (space) => weightOf(...sites.filter((site) => site.space === space));
  return [
    faults.map((fault) => badge(faultWeight(fault), fault.kind)),
    wasteful.map((space) => badge(weight(space), wasteOf(wasteIn(sites, space), space, kernel))),
    sites.length > 0 &&
      !wasteful.length &&
      (sites.some((site) => site.finding) ? badge("minor", "Misaligned") : !hasCause && badge("clean")),
    doubtBadge(...sites),
    sites.every((site) => site.madeBy) && compilerBadge(...sites),
    gaps.length > 0 && badge("unmeasured", `${counted(gaps.length, "instruction")} not measured`),
  ];
}

function loopMark(kernel, blocks) {
  const share = sum(blocks, (block) => block.share);
  return blocks.length > 0 && badge("loop", `loop: ${percent(share)} of the ${kernel.durationUnit}`);
}

function trafficMark(lines) {
  const moved = sum(lines, (line) => line.dramBytes);
  return moved > 0 && h("span.settings", ` DRAM ${decimalBytes(moved)} `);
}

/** `choice` may have a `site`, a `shape`, and the `fault` or `finding` whose line is the chosen one. */
export function sourceListing(kernel, choice, choose) {
  const { site: chosen, shape, fault, finding } = choice;
  const byLine = (items, placeOf = (item) => item.place) => {
    const groups = grouped(items ?? [], (item) => lineKey(placeOf(item)));
    return (key) => groups.get(key) ?? [];
  };
  const [sites, faults, gaps] = [kernel.sites, kernel.faults, kernel.gaps].map((items) => byLine(items));
  const [findings, traffic] = [byLine(shape ? shape.findings : kernel.causes), byLine(shape?.lines)];
  const looping = byLine(
    kernel.blocks?.filter((block) => block.loop),
    (block) => block.loop,
  );
  const otherPlaces = byLine(fault?.others);
  const chosenKey = (fault ?? finding) && lineKey((fault ?? finding).place);

  function drawLine(file, line, text, loops) {
    const key = lineKey({ file, line });
    const own = sites(key);
    const isOpen = own.includes(chosen);
    const remarks = findings(key).filter((other) => other.matters !== false || other === finding);
    const heat = kernel.sites.length ? heatOf(own, kernel) : most(remarks, (own) => own.matters && 1 - 1 / own.speedup);
    const isAbsorbed = weightOf(...own) === "absorbed";
    const marks = [
      trafficMark(traffic(key)),
      (remarks.length ? remarks : findings(key)).map(gainBadge),
      loopMark(kernel, looping(key)),
      otherPlaces(key).map(({ label }) => badge(faultWeight(fault), `${fault.kind}: ${label}`)),
    ];
    const parts = [
      h("span.line-number", line || ""),
      text === null
        ? h("span.quiet", line ? "(the text of this line was not saved)" : where({ file, line }))
        : h("code", { "--indent": text.length - text.trimStart().length }, text),
      h("span.marks", marks, marksOf(kernel, own, faults(key), gaps(key), remarks.length > 0)),
    ];
    const depth = loops.filter(([first, last]) => first <= line && line <= last).length;
    const attributes = {
      class: [heat > 0 && (isAbsorbed ? "cool" : "hot"), key === chosenKey && "chosen"].filter(Boolean).join(" "),
      "--waste-share": heat,
      "--loops": depth,
      "data-line": line,
      "data-key": key,
    };
    const opener = { type: "button", "aria-expanded": `${isOpen}`, onclick: () => choose(own[0]) };
    return [
      own.length ? h("button.source-line", { ...attributes, ...opener }, parts) : h(".source-line", attributes, parts),
      fault && key === chosenKey && h("p.remark", { class: faultWeight(fault) }, fault.message),
      remarks.sort((a, b) => (b === finding) - (a === finding)).map((own) => gainRemark(kernel, own)),
      isOpen &&
        h(
          ".instructions",
          own.map((site) => instructionButton(kernel, site, chosen, choose)),
        ),
    ];
  }

  const drawPassage = ({ file, first, texts, loops }, at) => [
    first > 0 && (file === kernel.passages[at - 1]?.file ? h(".skipped", "⋯") : h("h3.file", file)),
    texts.map((text, offset) => drawLine(file, first + offset, text, loops)),
  ];
  const hasLines = kernel.passages.some(({ first }) => first > 0);
  return [
    !hasLines &&
      note("This kernel has no line information. Build it with -g, or with -lineinfo for nvcc, to see its source."),
    h(".source", kernel.passages.map(drawPassage)),
    legend(
      kernel.sites.some((site) => site.used > site.ideal) && [
        "heat",
        "The stronger the shade, the more of the kernel's lines or passes the source line wastes",
      ],
      kernel.passages.some(({ loops }) => loops.length) && ["looped", "A loop"],
    ),
  ];
}
