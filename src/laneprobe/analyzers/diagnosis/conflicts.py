"""Names the pattern of a wasteful access to shared memory."""

from collections import defaultdict

from laneprobe.analyzers.diagnosis.pricing import in_bytes
from laneprobe.analyzers.diagnosis.shapes import points_of, steps_of
from laneprobe.profiles.findings import Pattern
from laneprobe.profiles.samples import Lanes
from laneprobe.targets.model import BankRule

BANK_BYTES = 4


def alignment_of(width: int) -> int:
    return 1 << (width - 1).bit_length()


def misaligned_pattern(lanes: Lanes, width: int) -> Pattern | None:
    by = next(filter(None, (address % alignment_of(width) for _, address in points_of(lanes))), None)
    return Pattern("misaligned", f"misaligned by {in_bytes(by)}", misaligned_by=by) if by else None


def conflict_pattern(lanes: Lanes, width: int, rule: BankRule) -> Pattern:
    at = dict(points_of(lanes))
    queues: dict[tuple[int, int], list[int]] = defaultdict(list)
    for number, served in enumerate(rule.groups):
        words = [at[lane] // BANK_BYTES for lane in served if lane in at]
        for word in set(words) if rule.broadcasts else words:
            queues[number, word % rule.banks].append(word)
    ways = max(map(len, queues.values()))
    if ways == 1:
        return Pattern("masked", f"masked: {len(at)} of {len(lanes)} lanes are active, spread over the passes")
    group, bank = min(key for key, words in queues.items() if len(words) == ways)
    others = sum(key[0] == group and len(words) == ways for key, words in queues.items()) - 1
    text = f"{ways}-way conflict on bank {bank}" + f" and {others} more" * bool(others)
    if len(set(queues[group, bank])) == 1:
        return Pattern("contention", f"{text}, from lanes that update one address", ways=ways, bank=bank)
    steps = steps_of(lanes)
    stride = next((step for step in steps or () if abs(step) > width), None)
    cause = f", from a stride of {in_bytes(stride)}" if stride else ""
    return Pattern("conflict", text + cause, stride, ways=ways, bank=bank)
