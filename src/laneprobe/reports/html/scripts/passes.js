// Deals a sample's lanes into passes over the banks, by the rule that the profile holds for its instruction.
// It lays out what `targets/cost.py` counts, and the tests hold the two to the same numbers.
import { activeLanes } from "./lanes.js";
import { grouped, sum } from "./words.js";

export const BANK_BYTES = 4;
/** NVIDIA serves a wide load in one pass if all its lanes name one address and they move no more than this. */
const UNIFORM_LOAD_BYTES = 256;

function alignmentOf(width) {
  return 2 ** Math.ceil(Math.log2(width));
}

/** Aligned accesses of one width share all their banks or none, so a lane's words count as one slot. */
function slotBytes(width) {
  return Math.max(alignmentOf(width), BANK_BYTES);
}

/** The passes of lanes that are served together. Each is a list of requests, and a request is a list of lanes. */
function deal(lanes, site) {
  const { addresses, rule } = site.sample;
  const wordOf = (lane) => Math.floor(addresses[lane] / BANK_BYTES);
  const slotOf = (lane) => Math.floor(addresses[lane] / slotBytes(site.width));
  const slots = (rule.banks * BANK_BYTES) / slotBytes(site.width);
  const requests = rule.broadcasts ? [...grouped(lanes, wordOf).values()] : lanes.map((lane) => [lane]);
  const passes = [];
  for (const rivals of grouped(requests, ([lane]) => slotOf(lane) % slots).values()) {
    rivals.forEach((request, depth) => (passes[depth] ??= []).push(request));
  }
  return passes;
}

/** On NVIDIA, two neighbouring groups may share a pass. */
function joinedGroups(site) {
  const { addresses, rule } = site.sample;
  const active = activeLanes(site.sample);
  if (new Set(active.map((lane) => addresses[lane])).size === 1 && active.length * site.width <= UNIFORM_LOAD_BYTES) {
    return [rule.groups.flat()];
  }
  return rule.groups.flatMap((group, at) => {
    if (at % 2) return [];
    const both = [...group, ...rule.groups[at + 1]];
    const busy = both.filter((lane) => active.includes(lane));
    const repeats = (distance) =>
      busy.every((lane) => (addresses[lane ^ distance] ?? addresses[lane]) === addresses[lane]);
    return (repeats(1) || repeats(2)) && deal(busy, site).length === 1 ? [both] : [group, rule.groups[at + 1]];
  });
}

/**
 * The groups of lanes in each round, with their rows. A row has `requests`, the `passes` that it takes, and `isExtra`
 * if it is a conflict. `shift` is how far the round's addresses lie from the sample's.
 */
export function passesOf(site) {
  const { addresses, rule, ideal } = site.sample;
  const active = activeLanes(site.sample);
  const isMisaligned = rule.groups.flat().some((lane) => (addresses[lane] ?? 0) % alignmentOf(site.width));
  const groups = [];
  for (let round = 0; round < rule.rounds; round++) {
    for (const lanes of rule.pairs ? joinedGroups(site) : rule.groups) {
      const busy = lanes.filter((lane) => active.includes(lane));
      const dealt = rule.passesPerLane ? busy.map((lane) => [[lane]]) : deal(busy, site);
      const price = (depth) => rule.passesPerLane || (isMisaligned && depth ? 0 : 1);
      const rows = dealt.map((requests, depth) => ({ requests, depth, passes: price(depth) }));
      groups.push({ round, lanes, rows, shift: round * (site.secondOffset ?? 0) });
    }
  }
  // The ideal is the whole wave's, so the passes beyond it are the deepest ones, in whichever groups they lie.
  let spent = 0;
  for (const row of groups.flatMap((group) => group.rows).sort((a, b) => a.depth - b.depth)) {
    spent += row.passes;
    row.isExtra = row.passes > 0 && spent > ideal;
  }
  return { groups, isMisaligned, used: sum(groups, (group) => sum(group.rows, (row) => row.passes)) };
}
