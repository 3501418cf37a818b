"""The pictures of lanes against lines and banks, read back from what the browser laid out."""

import random
from collections import Counter

import pytest
from lane_patterns import random_access
from made_profiles import MadeRun
from support import DATA, WORKLOADS, offsets, read_csv

import laneprobe
from laneprobe.measurements.pages import Tensor
from laneprobe.targets.operations import amd_operation, ptx_operation

START = 0x7F12_3456_7000
AMD = (
    "ds_read_u8", "ds_write_b16", "ds_read_b32", "ds_read_b64", "ds_read_b96", "ds_read_b128", "ds_write_b128",
    "ds_read2_b32", "ds_write2_b64", "ds_add_u32", "ds_add_f32", "ds_cmpst_b64", "global_load_ubyte",
    "global_load_dword", "global_load_dwordx3", "global_store_dwordx4",
)  # fmt: skip
NVIDIA = "ld.global.u8", "ld.global.b32", "st.global.v4.b32", "ld.shared.b32", "st.shared.v4.b32"

# Clicks each line of the source, and measures each piece against its bar, in bytes or in banks.
READ_PICTURES = """(units) => [...document.querySelectorAll("button.source-line")].map(({ dataset }) => {
  document.querySelector(`button[data-line="${dataset.line}"]`).click();
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  for (const group of all("details")) group.open = true;
  const scale = Number(document.querySelector(".banks")?.style.getPropertyValue("--banks") ?? units);
  const pieces = (row) => all(".piece", row).map((piece) => {
    const [own, bar] = [piece, piece.parentNode].map((one) => one.getBoundingClientRect());
    const [from, to] = [own.left, own.right].map((edge) => Math.round(((edge - bar.left) / bar.width) * scale));
    return [piece.dataset.lanes.split(",").map(Number), from, to];
  });
  return {
    lines: all(".line").map((row) => [row.querySelector(".offset").textContent, pieces(row)]),
    passes: all(".pass").map((row) => [Number(row.dataset.passes), row.matches(".extra"), pieces(row)]),
    idle: all(".lane").map((lane) => lane.matches(".idle")),
    notices: all("#site .notice").length,
    banks: scale,
  };
})"""


def pictures(show, folder, target, accesses):
    run = MadeRun(folder, target=target)
    run.launch(kernel := run.kernel("k", B="1"), accesses, tensor=Tensor("x", START, 1 << 20))
    drawn = show(run.finish(), view="kernel/0").evaluate(READ_PICTURES, kernel.target.line_size)
    assert [access for access, picture in zip(accesses, drawn, strict=True) if picture["notices"]] == []
    return drawn


def passes_in(picture):
    """All of them, and the conflicts."""
    return tuple(sum(passes for passes, is_extra, _ in picture["passes"] if is_extra or every) for every in (1, 0))


def test_passes_are_those_that_nsight_compute_counted(show, tmp_path):
    rows = read_csv(DATA / "banks.h100.csv")[::19]
    drawn = pictures(show, tmp_path, "sm_90", [(row["opcode"], offsets(row["offsets"])) for row in rows])
    assert list(map(passes_in, drawn)) == [(int(row["used"]), int(row["used"]) - int(row["ideal"])) for row in rows]


def test_conflicts_are_those_that_amd_published(show, tmp_path):
    rows = [row for row in read_csv(WORKLOADS / "lanes.amd.csv") if row["target"] == "gfx942"]
    drawn = pictures(show, tmp_path, "gfx942", [(row["op"], offsets(row["offsets"])) for row in rows])
    assert [passes_in(picture)[1] for picture in drawn] == [int(row["conflicts"]) for row in rows]


def operation_of(instruction):
    return amd_operation(instruction) or ptx_operation(instruction)


def random_accesses(target):
    rng, is_amd = random.Random(target), target.startswith("gfx")
    for instruction in (AMD if is_amd else NVIDIA) * 3:
        operation = operation_of(instruction)
        width = 1 << (operation.width - 1).bit_length()
        lanes = [lane for _ in range(1 + is_amd) for lane in random_access(rng, width)]
        lanes[rng.randrange(len(lanes))] = 0
        shift = START * (operation.space == "global") + rng.choice([0, 0, 4]) * is_amd
        second = [rng.choice([1, 7, 64]) * width] * (operation.addresses - 1)
        yield instruction, [None if lane is None else lane + shift for lane in lanes], *second


@pytest.mark.parametrize(("target", "line_size"), [("gfx950", 128), ("sm_90", 32)])
def test_each_lane_is_drawn_where_its_address_lies(show, tmp_path, target, line_size):
    accesses = list(random_accesses(target))
    drawn = pictures(show, tmp_path, target, accesses)
    for (instruction, addresses, *second), picture in zip(accesses, drawn, strict=True):
        cost = laneprobe.cost(target, instruction, addresses)
        active = {lane: address for lane, address in enumerate(addresses) if address is not None}
        assert picture["idle"] == [address is None for address in addresses]
        if "global" in instruction:
            assert len(picture["lines"]) == cost.used
            starts = {}
            for label, pieces in reversed(picture["lines"]):
                line = START + int(label.replace(",", ""))
                starts |= {lane: line + byte for lanes, byte, _ in pieces for lane in lanes}
                assert line % line_size == 0
            assert starts == active
        else:
            assert passes_in(picture) == (cost.used, cost.used - cost.ideal), (instruction, addresses)
            pieces = [piece for *_, own in picture["passes"] for piece in own]
            shown = Counter((lane, bank) for lanes, *span in pieces for lane in lanes for bank in range(*span))
            words = range(0, operation_of(instruction).width, 4)
            places = [(lane, active[lane] + more + word) for lane in active for more in (0, *second) for word in words]
            assert shown == Counter((lane, address // 4 % picture["banks"]) for lane, address in places)


def test_lane_groups_are_named_and_a_lane_can_be_followed_by_keyboard(show, tmp_path):
    run = MadeRun(tmp_path)
    run.launch(run.kernel("k"), [("ds_read_b128", [32 * lane if lane < 24 else None for lane in range(64)])])
    tab = show(run.finish(), view="kernel/0")
    groups = [text.replace("\N{EN DASH}", "-") for text in tab.locator(".group .heading").all_text_contents()]
    assert groups[:2] == ["Lanes 0-3, 20-23: 2 passes", "Lanes 4-7, 16-19: 2 passes"]
    assert groups[-1] == "Lanes 44-47, 56-59: idle"
    tab.locator(".lane").first.focus()
    for _ in range(3):
        tab.keyboard.press("ArrowRight")
    assert tab.inner_text("#site .readout") == "Lane 3: 16 bytes at byte 96, in banks 24\N{EN DASH}27"
    assert tab.locator(".piece.lit").all_text_contents() == ["3"]
    tab.keyboard.press("End")
    assert tab.inner_text("#site .readout") == "Lane 63 is idle"
