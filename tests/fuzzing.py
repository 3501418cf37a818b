"""Seeds for the fuzzing tests, and damage to bytes and to JSON. `LANEPROBE_SEEDS=1000-1999` takes other seeds."""

import os
import random
import signal

_ENDLESS_SECONDS = 30
_WORDS = (0, 1, 2, 0x7F, 0x80, 0xFF, 0xFFFF, 1 << 20, (1 << 31) - 1, 1 << 31, (1 << 32) - 1, 1 << 40, (1 << 64) - 1)
ODD_NUMBERS = (0, 1, -1, 2, 63, 64, 65, 999, 1 << 31, 1 << 40, (1 << 63) - 1, -(1 << 63), 0.5, 1e308)
ODD_TEXTS = ("", "x", "\x1b[2J\n\0", "</script>{0}%s\\", "é" * 3000, "nan", "MemoryAnalysis", "AddressLogger", "lds")
_ODD_JSON = (*ODD_NUMBERS, *ODD_TEXTS, None, True, [], {}, [[]], [None], {"": 0}, "\ud800", 10**400, float("nan"))


def seeded(count):
    """Each seed with its generator. A case that would never end gets a `TimeoutError`."""
    first, _, last = os.environ.get("LANEPROBE_SEEDS", f"0-{count - 1}").partition("-")
    usual = signal.signal(signal.SIGVTALRM, _give_up)
    try:
        for seed in range(int(first), int(last or first) + 1):
            signal.setitimer(signal.ITIMER_VIRTUAL, _ENDLESS_SECONDS)
            yield seed, random.Random(seed)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, usual)


def _give_up(*_):
    raise TimeoutError("it does not end")


def damaged_bytes(data, chance, spans=()):
    """Most changes fall into one of the `spans`, if there are any."""
    data = bytearray(data)
    for _ in range(chance.choice((1, 1, 2, 8))):
        start, stop = chance.choice([(0, len(data)), *spans])
        at, width = chance.randrange(start, stop), chance.choice((1, 1, 2, 4, 8))
        at -= at % width
        word = chance.choice((*_WORDS, chance.getrandbits(64), data[at] ^ 1 << chance.randrange(8)))
        data[at : at + width] = word.to_bytes(8, "little")[: min(width, len(data) - at)]
    return bytes(data[: chance.randrange(len(data))] if chance.random() < 0.05 else data)


def damaged_value(value, chance):
    """One part of it, at any depth, is replaced or dropped. Half the time it keeps its type."""
    if isinstance(value, list | dict) and value and chance.random() < 0.85:
        key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value = value.copy()
        if chance.random() < 0.2:
            del value[key]
        else:
            value[key] = damaged_value(value[key], chance)
        return value
    alike = [one for one in _ODD_JSON if type(one) is type(value)]
    return chance.choice(alike if alike and chance.random() < 0.5 else _ODD_JSON)
