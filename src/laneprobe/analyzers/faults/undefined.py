"""The facts of an undefined value that reached a store, an address or a branch."""

from laneprobe.analyzers.faults import common_facts, describe
from laneprobe.analyzers.places import place_of
from laneprobe.measurements.effects import Effect
from laneprobe.measurements.undefined import UndefinedSource, UndefinedValue
from laneprobe.profiles.fault_messages import at_line
from laneprobe.profiles.faults import FaultFacts, RelatedPlace
from laneprobe.profiles.records import Place

_USES = {"max": "a maximum", "min": "a minimum", "sum": "a sum", "product": "a product", "dot": "a dot"}
_USES |= {"reduction": "a reduction", "address": "an address", "branch": "a condition"}


@describe.register
def _describe(fault: UndefinedValue) -> FaultFacts:
    source, effect = fault.source, fault.error or fault.effect
    place, reached = place_of(source.location), place_of(effect.location)
    is_stored = effect.reaches == "store"
    details: dict[str, object] = {"undefined": source.origin, "reaches": effect.reaches}
    details |= {"other": source.neutral} if source.neutral else {}
    return FaultFacts(
        kind="inactive-lane" if source.origin == "shuffle" else "uninitialized",
        place=place,
        what=f"{_subject(source)} {_goal(effect, source, reached, place)}",
        advice=_advice(fault),
        unit="element" if is_stored else "thread",
        store=reached if is_stored and reached.stack else None,
        related=() if is_stored else (RelatedPlace("used", reached),),
        memory_space="lds" if source.byte_range else None,
        access_type="read" if source.byte_range else None,
        byte_range=source.byte_range,
        details=details,
        **common_facts(effect.count, effect.lane, effect.argument),
    )


def _subject(source: UndefinedSource) -> str:
    match source.origin:
        case "masked-load":
            return "the masked lanes of a load with no other= are undefined, and reach"
        case "block-pointer":
            return "the out-of-bounds lanes of a load with no padding_option are undefined, and reach"
        case "poison":
            return "a value that the compiler left undefined (poison) reaches"
        case "shuffle":
            reader, idle = source.lanes
            return f"lane {reader} shuffles from lane {idle}, which takes no part, and such an undefined value reaches"
    first, last = source.byte_range or (0, 0)
    return f"uninitialized read of shared memory at bytes {first} to {last}, which nothing wrote, and its value reaches"


def _goal(effect: Effect, source: UndefinedSource, reached: Place, own: Place) -> str:
    if effect.reaches != "store":
        return ("an address" if effect.reaches == "address" else "a branch or an assertion") + at_line(reached, own)
    tensor = effect.argument
    goal = f"{tensor.name} ({tensor.dtype}, shape {list(tensor.shape)})" if tensor else "global memory"
    return goal + at_line(reached, own) + (f" through {_USES[source.use]}" if source.use in _USES else "")


def _advice(fault: UndefinedValue) -> str:
    source, error = fault.source, fault.error
    match source.origin:
        case "poison":
            return "a loop's variable has no value after the loop, nor has a function that ends without a return"
        case "shuffle":
            return "let all lanes take part, the spare ones with a neutral value, or use no value from the others"
        case "shared-memory":
            return "write it first, as a block's shared memory starts with whatever was left there"
    fix = _fix(source)
    if source.is_stale:
        return f"as compiled for this target they hold stale data from shared memory, and not 0, so {fix}"
    if source.neutral is None:
        return f"Triton gives them 0 today, which need not be neutral there, so {fix}"
    if error:
        numbers = ": element {} is {:g} and not {:g}".format(error.element, *error.values) if error.values else ""
        return f"Triton gives them 0 today, which makes this result wrong{numbers}, so {fix}"
    if source.neutral == "0":
        return f"this result rests on the 0 that Triton gives them today but does not promise, so {fix}"
    return f"Triton gives them 0 today, which happens to do no harm with this input, so {fix}"


def _fix(load: UndefinedSource) -> str:
    if load.neutral is None:
        return "discard them with tl.where before that"
    if load.origin == "masked-load":
        return f"add other={load.neutral}" + ", or mask the store alike" * (load.use == "store")
    return 'add padding_option="zero"' if load.neutral == "0" else f"set them to {load.neutral} with tl.where"
