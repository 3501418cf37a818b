"""The cost model in PTX, for any addresses and any set of converged lanes. It mirrors `targets.cost`.

These take one access at a time, and may need `match.any`, which is slow. So `probes` tries its cheap tests first.
"""

from typing import NamedTuple

from laneprobe.isa.nvidia.ptx_writer import Code
from laneprobe.targets.cost import PASS_BYTES, UNIFORM_LOAD_BYTES
from laneprobe.targets.model import BankRule

WARP = 32
ALL_LANES = 0xFFFFFFFF


class PtxCost(NamedTuple):
    """Registers that hold the same value in every lane."""

    lanes: str
    """A bit for each active lane."""
    ran: str
    """1 if there is any."""
    used: str
    ideal: str
    addresses: str | None = None
    """The distinct ones, in global memory."""


def cost_of(code: Code, lanes: str, used: str, width: str | int, unit: int, addresses: str | None = None) -> PtxCost:
    """The ideal is min(used, ceil(active lanes x width / unit))."""
    rounded = code.word("mad.lo.u32", code.word("popc.b32", lanes), width, unit - 1)
    ideal = code.word("min.u32", used, code.word("shr.u32", rounded, log2(unit)))
    return PtxCost(lanes, code.word("min.u32", lanes, 1), used, ideal, addresses)


def lanes_with(code: Code, condition: str | None, members: str) -> str:
    return code.word("vote.sync.ballot.b32", condition, members) if condition else members


def lanes_if_all(code: Code, condition: str, may_diverge: bool) -> str:
    """The lanes that are here if all meet the condition, and else fewer. Where they may diverge, a vote is slow."""
    if not may_diverge:
        return lanes_with(code, condition, code.word("activemask.b32"))
    code.line("activemask.b32", lanes := code.word("mov.b32", 0), when=condition)
    return lanes


def single(code: Code, active: str | None, members: str) -> PtxCost:
    """For an access that is known to take one sector or pass."""
    lanes = lanes_with(code, active, members)
    ran = code.word("min.u32", lanes, 1)
    return PtxCost(lanes, ran, ran, ran)


def log2(value: int) -> int:
    return value.bit_length() - 1


def slot_shift(width: int) -> int:
    return log2(max(width, 4))


def group_size(rule: BankRule) -> int:
    return len(rule.groups[0])


def _leaders(code: Code, peers: str, lanes: str, members: str) -> str:
    """A bit for each active lane that has no active peer below it."""
    below = code.word("and.b32", code.word("and.b32", peers, lanes), code.word("mov.u32", "%lanemask_lt"))
    return code.word("and.b32", lanes_with(code, code.flag("setp.eq.u32", below, 0), members), lanes)


def sectors(code: Code, address: str, active: str | None, members: str, width: int, sector_size: int) -> PtxCost:
    """Where addresses do not fall from one active lane to the next, each need only look at the one before."""

    def among_active(flag: str) -> str:
        return code.word("and.b32", lanes_with(code, flag, members), lanes)

    def count(flag: str) -> str:
        return code.word("popc.b32", among_active(flag))

    def distinct(key: str) -> str:
        peers = code.word("and.b32", code.word("match.any.sync.b32", key, members), near)
        return code.word("popc.b32", _leaders(code, peers, lanes, members))

    lanes, settled = lanes_with(code, active, members), code.new_label()
    previous, is_first = _previous_lane(code, lanes)
    low, high = code.halves(address)
    last_low, last_high = (code.word("shfl.sync.idx.b32", half, previous, WARP - 1, members) for half in (low, high))
    leaves = code.flag("setp.ge.or.u32", code.word("xor.b32", low, last_low), sector_size, is_first)
    rises = code.flag("setp.ne.or.u32", low, last_low, is_first)
    used, addresses = count(leaves), count(rises)
    falls = code.flag("setp.ne.or.u32", high, last_high, code.flag("setp.lt.u32", low, last_low))
    code.line("bra.uni", settled, when=code.flag("setp.eq.u32", among_active(falls), 0))
    # A match takes a turn for each distinct word, and upper halves seldom differ.
    near = code.word("match.any.sync.b32", high, members)
    code.line("mov.b32", used, distinct(code.word("shr.u32", low, log2(sector_size))))
    code.line("popc.b32", addresses, lanes)
    # With a sector to each lane, no two share an address.
    code.line("bra.uni", settled, when=code.flag("setp.eq.u32", used, addresses))
    code.line("mov.b32", addresses, distinct(low))
    code.place(settled)
    return cost_of(code, lanes, used, width, sector_size, addresses)


def stepped_sectors(
    code: Code, address: str, active: str | None, members: str, width: int, sector_size: int, step: int
) -> PtxCost:
    """For addresses that are known to rise by `step` bytes from each lane to the next, or by a sector at least."""
    lanes = lanes_with(code, active, members)
    used = addresses = code.word("popc.b32", lanes)
    if step < sector_size:
        previous, is_first = _previous_lane(code, lanes)
        gap = code.word("mul.lo.u32", code.word("sub.u32", code.word("mov.u32", "%laneid"), previous), step)
        within = code.word("and.b32", code.word("cvt.u32.u64", address), sector_size - 1)
        begins = lanes_with(code, code.flag("setp.gt.or.u32", gap, within, is_first), members)
        used = code.word("popc.b32", code.word("and.b32", begins, lanes))
    return cost_of(code, lanes, used, width, sector_size, addresses)


def _previous_lane(code: Code, lanes: str) -> tuple[str, str]:
    """The nearest of `lanes` below this one, and whether there is none. Then it gives this lane."""
    below = code.word("and.b32", lanes, code.word("mov.u32", "%lanemask_lt"))
    is_first = code.flag("setp.eq.u32", below, 0)
    return code.word("selp.b32", code.word("mov.u32", "%laneid"), code.word("bfind.u32", below), is_first), is_first


def passes(code: Code, address: str, active: str | None, members: str, width: int, rule: BankRule) -> PtxCost:
    size = group_size(rule)
    lanes = lanes_with(code, active, members)
    slot = code.word("shr.u32", address, slot_shift(width))
    same_slot = code.word("match.any.sync.b32", slot, members) if rule.broadcasts else ""
    same_bank = _same_low_bits(code, slot, log2(size), members)
    first_lane = code.word("and.b32", code.word("mov.u32", "%laneid"), WARP - size)
    group = code.word("shl.b32", (1 << size) - 1, first_lane)
    counted = _leaders(code, code.word("and.b32", same_slot, group), lanes, members) if rule.broadcasts else lanes
    depth = code.word("popc.b32", code.word("and.b32", code.word("and.b32", same_bank, group), counted))
    # Each lane writes its bank's depth in unary into its group's bits. Their union is the deepest bank of each group.
    bar = code.word("shl.b32", code.word("sub.u32", code.word("shl.b32", 1, depth), 1), first_lane)
    bars = code.word("redux.sync.or.b32", bar, members)
    if rule.pairs:
        used = _paired(code, _Pairing(same_slot, same_bank, lanes, members), bars, width, size)
    else:
        used = code.word("popc.b32", bars)
    cost = cost_of(code, lanes, used, width, PASS_BYTES)
    return PtxCost(lanes, cost.ran, *(code.word("mul.lo.u32", own, rule.rounds) for own in (used, cost.ideal)))


def _same_low_bits(code: Code, value: str, bits: int, members: str) -> str:
    """The lanes that agree with this one in so many bits. A vote on each is quicker than a match."""
    peers = members
    for bit in range(bits):
        is_set = code.flag("setp.ne.u32", code.word("and.b32", value, 1 << bit), 0)
        alike = code.word("xor.b32", lanes_with(code, is_set, members), code.word("selp.b32", 0, -1, is_set))
        peers = code.word("and.b32", peers, alike)
    return peers


class _Pairing(NamedTuple):
    same_slot: str
    same_bank: str
    lanes: str
    members: str


def _paired(code: Code, access: _Pairing, bars: str, width: int, size: int) -> str:
    lane = code.word("mov.u32", "%laneid")
    others = code.word("and.b32", access.lanes, code.word("not.b32", access.same_slot))

    def lanes_with_any(mask: str) -> str:
        """The active lanes for which `mask` holds an active lane at another address."""
        clashes = code.flag("setp.ne.u32", code.word("and.b32", mask, others), 0)
        return code.word("and.b32", lanes_with(code, clashes, access.members), access.lanes)

    unpaired = [lanes_with_any(code.word("shl.b32", 1, code.word("xor.b32", lane, distance))) for distance in (1, 2)]
    joined = (1 << 2 * size) - 1
    own = code.word("shl.b32", joined, code.word("and.b32", lane, WARP - 2 * size))
    conflicts = lanes_with_any(code.word("and.b32", access.same_bank, own))
    used = code.word("mov.b32", 0)
    for start in range(0, WARP, 2 * size):
        apart, conflict, first, second = (
            code.word("and.b32", mask, joined << start) for mask in (bars, conflicts, *unpaired)
        )
        repeats = code.flag("setp.eq.u32", code.word("min.u32", first, second), 0)
        shares = code.flag("setp.eq.and.u32", conflict, 0, repeats)
        used = code.word(
            "add.u32", used, code.word("min.u32", code.word("popc.b32", apart), code.word("selp.b32", 1, WARP, shares))
        )
    small = code.flag("setp.le.u32", code.word("popc.b32", access.lanes), UNIFORM_LOAD_BYTES // width)
    uniform = code.flag("setp.eq.and.u32", lanes_with_any(access.lanes), 0, small)
    return code.word("min.u32", used, code.word("selp.b32", 1, WARP, uniform))
