// A picture of lanes against banks: a column for each bank, and a row for each pass of each group of lanes.
import { h, legend } from "./dom.js";
import { activeLanes, lanesNamed, SHARED_KEY } from "./lanes.js";
import { BANK_BYTES, passesOf } from "./passes.js";
import { counted, number, runsOf, sum } from "./words.js";

const BANKS_PER_LABEL = 4;
/** With more rows, only the worst group starts unfolded. */
const ROWS_ON_SHOW = 32;

function banksAt(address, site) {
  const { banks } = site.sample.rule;
  const [first, last] = [address, address + site.width - 1].map((byte) => Math.floor(byte / BANK_BYTES));
  return Array.from({ length: last - first + 1 }, (_, word) => (((first + word) % banks) + banks) % banks);
}

function banksNamed(banks) {
  return `${banks.length > 1 ? "banks" : "bank"} ${runsOf(banks)}`;
}

/** A request that runs past the last bank goes on at the first. */
function drawRequest(lanes, shift, site) {
  const banks = banksAt(site.sample.addresses[lanes[0]] + shift, site);
  const wrap = banks.indexOf(0, 1);
  const title = `${lanesNamed(lanes)}: ${banksNamed(banks)}`;
  return (wrap < 0 ? [banks] : [banks.slice(0, wrap), banks.slice(wrap)]).map((part) => {
    const count = site.sample.rule.banks;
    const attributes = { "--from": part[0] / count, "--size": part.length / count, "data-lanes": lanes.join(), title };
    return h("span.piece", { ...attributes, class: lanes.length > 1 && "shared" }, h("span", lanes[0]));
  });
}

function drawPass(row, shift, site) {
  const name = row.passes > 1 ? `×${row.passes}` : !row.passes ? "stall" : `${row.isExtra ? "+" : ""}${row.depth + 1}`;
  const lanes = row.requests.flat().sort((a, b) => a - b);
  const label = `${row.isExtra ? "A conflict" : row.passes ? "A needed pass" : "A stall"}, for ${lanesNamed(lanes)}`;
  return h(
    ".pass",
    { role: "img", "aria-label": label, class: row.isExtra && "extra", "data-passes": row.passes },
    h("span.offset", name),
    h(
      "span.bytes",
      row.requests.map((request) => drawRequest(request, shift, site)),
    ),
  );
}

function drawGroup(group, site, isOpen) {
  const { banks, rounds } = site.sample.rule;
  const passes = sum(group.rows, (row) => row.passes);
  const round =
    rounds > 1 ? `, ${group.round ? "second" : "first"} ${site.secondOffset === null ? "round" : "address"}` : "";
  const ruler = Array.from({ length: banks / BANKS_PER_LABEL }, (_, at) => h("span", at * BANKS_PER_LABEL));
  const name = `Lanes ${runsOf([...group.lanes].sort((a, b) => a - b))}${round}: `;
  if (!passes) return h(".group", h("p.heading", name, "idle"));
  return h(
    "details.group",
    { open: isOpen },
    h("summary.heading", name, h("strong", counted(passes, "pass", "passes"))),
    h(".ruler", { "aria-hidden": "true" }, h("span.offset", "bank"), h("span.marks", ruler)),
    group.rows.map((row) => drawPass(row, group.shift, site)),
  );
}

export function banksDrawing(kernel, site) {
  const { addresses, rule, used, ideal } = site.sample;
  const laid = passesOf(site);
  const at = (address) => `byte ${number(address)}, in ${banksNamed(banksAt(address, site))}`;
  const describe = (lane) => {
    if (!rule.groups.some((group) => group.includes(lane))) return "this instruction does not use its address";
    const second = site.secondOffset === null ? "" : `, and at ${at(addresses[lane] + site.secondOffset)}`;
    return `${counted(site.width, "byte")} at ${at(addresses[lane])}${second}`;
  };
  const how = rule.passesPerLane
    ? `This instruction serves one lane at a time, in ${rule.passesPerLane} passes each.`
    : laid.isMisaligned
      ? "It is misaligned, so it stalls and counts no conflict."
      : `A bank serves one ${rule.broadcasts ? "address" : "lane"} in a pass.`;
  const rows = laid.groups.flatMap((group) => group.rows);
  const deepest = laid.groups.reduce((worst, group) => (group.rows.length > worst.rows.length ? group : worst));
  const groups = laid.groups.map((group) => drawGroup(group, site, rows.length <= ROWS_ON_SHOW || group === deepest));
  return {
    used: laid.used,
    caption: `${counted(used, "pass", "passes")} over ${rule.banks} banks, ${number(ideal)} needed. ${how}`,
    describe,
    body: h(".scroller", h(".banks", { "--banks": rule.banks }, groups)),
    key: legend(
      ["wanted", "A lane, in a pass that is needed"],
      rows.some((row) => row.isExtra) && ["extra", "+ A conflict: the lane waits for another pass"],
      rows.some((row) => row.requests.some((lanes) => lanes.length > 1)) && SHARED_KEY,
      activeLanes(site.sample).length < kernel.waveSize && ["idle", "Idle lane"],
    ),
  };
}
