// Sanitize's faults, in the order in which they first happened.
import { facts, h, note, section, some } from "./dom.js";
import { badge } from "./findings.js";
import { link } from "./routes.js";
import { where } from "./words.js";

/** A fault that does not fail the run has the colour and the sign of a caution. */
export function faultWeight(...faults) {
  return faults.some((fault) => fault.isError) ? "fault" : "minor";
}

function otherPlace({ label, place }) {
  const at = `${label[0].toUpperCase()}${label.slice(1)} at ${where(place)}`;
  return [note(at), place.text && h("code.excerpt", place.text)];
}

function faultCard(fault) {
  const { kernels, name, place } = fault;
  const at = where(place) + (place.isApproximate ? " (approximate line)" : "");
  return h(
    "li.card",
    { class: faultWeight(fault) },
    h(
      "h3",
      kernels.length ? link(`fault/${fault.number}`, `${name}, ${at}`) : h("span", `${name}, ${at}`),
      badge(faultWeight(fault), fault.kind),
      h("span.settings", fault.settings),
    ),
    place.text && h("code.excerpt", place.text),
    h("p", fault.message),
    fault.others.map(otherPlace),
    fault.details.map((line) => note(line)),
    facts([
      ["Inside", place.inside],
      ["Called from", place.calledFrom.join(", ")],
    ]),
  );
}

/** `opening` is the lines that go before the cards. */
export function faultsSection(faults, opening, first) {
  return section(
    "faults",
    "Faults",
    opening.map(([line, ...more]) =>
      h(
        "",
        h("p", line),
        h(
          "ul.plain",
          more.map((one) => h("li", one)),
        ),
      ),
    ),
    faults.length > 0 && some(h("ol.cards"), faults, first, faultCard),
  );
}

export function coverageSection(run) {
  const items = run.coverage.map((line) => h("li", line));
  return section("checks", "What Sanitize checked", h("ul.plain", items));
}
