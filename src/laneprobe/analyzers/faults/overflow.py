"""The facts of an overflow in fp16 or fp8."""

from laneprobe.analyzers.faults import common_facts, describe
from laneprobe.analyzers.places import place_of
from laneprobe.measurements.overflow import LARGEST, Overflow
from laneprobe.profiles.fault_messages import at_line
from laneprobe.profiles.faults import FaultFacts

_NOUNS = {
    "cast": "a cast", "add": "an addition", "sub": "a subtraction", "mul": "a multiplication", "div": "a division",
    "fma": "a multiply-add", "dot": "a matrix product",
}  # fmt: skip


@describe.register
def _describe(fault: Overflow) -> FaultFacts:
    cause, effect, largest = fault.cause, fault.effect, LARGEST[fault.cause.dtype]
    place, store, is_half = place_of(cause.location), place_of(effect.location), cause.dtype == "float16"
    goal = "global memory"
    if argument := effect.argument:
        goal = f"{argument.name} ({argument.dtype}, shape {list(argument.shape)})"
    what = (
        f"overflow in {_NOUNS.get(cause.operation, 'an operation')}: {cause.operands[0]:g} is out of range for"
        f" {cause.dtype} ({'fp16' if is_half else 'fp8'}), whose largest value is {largest:g}, and that changed"
        f" what was stored to {goal}{at_line(store, place)}"
    )
    if effect.values:
        stored, meant = effect.values
        what += f", where element {effect.element} is {stored:g}" + f" instead of about {meant:.2g}" * is_half
    return FaultFacts(
        kind="overflow",
        place=place,
        what=what,
        advice=_advice(cause.operation, largest)
        if is_half
        else f"scale to at most {largest:g}, or clamp before the cast",
        unit="element",
        operation=cause.operation,
        operands=cause.operands,
        result_dtype=cause.dtype,
        store=store if store.stack else None,
        details={"largest": largest},
        **common_facts(effect.count, effect.lane, argument),
    )


def _advice(operation: str, largest: float) -> str:
    if operation == "cast":
        return f"keep it in float32, or scale or clamp it to {largest:g} first"
    return "accumulate in float32" if operation == "dot" else "convert to float32 before this operation"
