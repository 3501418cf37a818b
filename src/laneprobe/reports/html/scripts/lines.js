// A picture of lanes against cache lines: a bar for each line that was fetched, filled where a lane wanted its bytes.
import { h, legend } from "./dom.js";
import { activeLanes, lanesNamed, SHARED_KEY } from "./lanes.js";
import { counted, grouped, lineNoun, most, number, percent, sum } from "./words.js";

const FEW_LINES = 16;

/** Each line's number and its pieces. A lane that straddles two lines has a piece in both. */
function touchedLines(sample, width, size) {
  const pieces = [];
  for (const [address, lanes] of grouped(activeLanes(sample), (lane) => sample.addresses[lane])) {
    for (let line = Math.floor(address / size); line * size < address + width; line++) {
      const [from, to] = [Math.max(address - line * size, 0), Math.min(address + width - line * size, size)];
      pieces.push({ line, from, to, lanes });
    }
  }
  pieces.sort((a, b) => a.line - b.line || a.from - b.from);
  return [...grouped(pieces, (piece) => piece.line)];
}

/** Pieces may overlap. */
function distinctBytes(pieces) {
  let [total, end] = [0, 0];
  for (const { from, to } of pieces) {
    total += Math.max(to - Math.max(from, end), 0);
    end = Math.max(end, to);
  }
  return total;
}

/** Pieces that are too thin for their lanes' numbers get them in an empty half of the line. */
function tagOf(pieces, lanes, size) {
  const side = pieces.every((piece) => piece.to <= size / 2) ? "right" : pieces[0].from >= size / 2 && "left";
  return side && h("span.tag", { class: side }, lanes.length > 1 ? counted(lanes.length, "lane") : `lane ${lanes[0]}`);
}

export function linesDrawing(kernel, site) {
  const [sample, size, noun] = [site.sample, kernel.lineSize, lineNoun(kernel)];
  const lines = touchedLines(sample, site.width, size);
  const isRoomy = lines.length <= FEW_LINES;
  const offset = (address) => number(address + (sample.offset ?? 0));

  const hasRoom = site.width / size >= (isRoomy ? 1 / 32 : 1 / 8);
  const drawPiece = ({ from, to, lanes }) => {
    const attributes = {
      "--from": from / size,
      "--size": (to - from) / size,
      "data-lanes": lanes.join(),
      title: lanesNamed(lanes),
      class: lanes.length > 1 && "shared",
    };
    return h("span.piece", attributes, hasRoom && to - from === site.width && h("span", lanes[0]));
  };
  const drawLine = ([line, pieces]) => {
    const lanes = [...new Set(pieces.flatMap((piece) => piece.lanes))].sort((a, b) => a - b);
    const use = `${distinctBytes(pieces)} of ${size} bytes, by ${lanesNamed(lanes)}`;
    const label = `The ${noun} at byte ${offset(line * size)}: ${use}`;
    return h(
      ".line",
      { role: "img", "aria-label": label, title: label, "data-lanes": lanes.join() },
      h("span.offset", offset(line * size)),
      h("span.bytes", pieces.map(drawPiece), !hasRoom && tagOf(pieces, lanes, size)),
    );
  };

  const wanted = sum(lines, ([, pieces]) => distinctBytes(pieces));
  const fetched = lines.length * size;
  const origin = sample.offset === null ? `the first ${noun}` : `the start of “${site.tensor}”`;
  const width = most(
    lines.map(([line]) => offset(line * size)),
    (text) => text.length,
  );
  return {
    used: lines.length,
    caption:
      `${counted(sample.used, noun)} fetched, ${number(sample.ideal)} needed. ` +
      `The lanes want ${number(wanted)} of those ${number(fetched)} bytes (${percent(wanted / fetched)}).`,
    describe: (lane) => `${counted(site.width, "byte")} at byte ${offset(sample.addresses[lane])} from ${origin}`,
    body: h(".lines", { class: isRoomy && "roomy", "--digits": width }, lines.map(drawLine)),
    key: legend(
      ["wanted", "Bytes that a lane wants"],
      ["unwanted", `The rest of the ${size}-byte ${noun}`],
      activeLanes(sample).length < kernel.waveSize && ["idle", "Idle lane"],
      hasRoom && lines.some(([, pieces]) => pieces.some((piece) => piece.lanes.length > 1)) && SHARED_KEY,
      ["none", `Labels are bytes from ${origin}`],
    ),
  };
}
