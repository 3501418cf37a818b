"""The facts of a NaN or an infinity that one of PyTorch's operations gave."""

from collections.abc import Iterator

from laneprobe.analyzers.faults import describe
from laneprobe.analyzers.places import place_of
from laneprobe.measurements.operation_faults import BadResult, Call, CallStack, Operand
from laneprobe.profiles.faults import FaultFacts, RelatedPlace
from laneprobe.profiles.records import Place, SourceFrame

_MOST_INPUTS = 4
_SEQUELS = {
    "host": "read by {}",
    "nan": "made into a NaN by {}",
    "finite": "made finite by {}",
    "end": "last passed on by {}",
}
_NAN_CAUSES = {
    **dict.fromkeys(("div", "true_divide", "addcdiv"), "0 / 0"),
    **dict.fromkeys(("sqrt", "rsqrt", "log", "log2", "log10"), "a negative argument"),
    **dict.fromkeys(("acos", "asin", "atanh", "erfinv"), "an argument outside [-1, 1]"),
    **dict.fromkeys(("fmod", "remainder"), "a divisor of 0"),
    **dict.fromkeys(("mean", "var", "std"), "too few elements"),
    **dict.fromkeys(("cross_entropy_loss", "nll_loss_nd", "nll_loss"), "a mean in which every target is ignored"),
    "pow": "a negative base with a fractional exponent",
}
"""What gives a NaN from finite inputs."""
_INFINITY_CAUSES = {
    **dict.fromkeys(("div", "true_divide", "addcdiv", "reciprocal"), "a divisor at or near 0"),
    **dict.fromkeys(("rsqrt", "log", "log2", "log10"), "an argument of 0"),
    "pow": "an overflow, or 0 to a negative power",
}


@describe.register
def _describe(fault: BadResult) -> FaultFacts:
    call, output = fault.call, fault.output
    return FaultFacts(
        kind=fault.kind,
        place=_place(call),
        count=fault.count,
        argument=output.name if output.name[:1].isalpha() else None,
        dtype=output.dtype,
        shape=output.shape,
        operation=call.name,
        result_dtype=output.dtype,
        what=_what(fault),
        advice=_advice(fault),
        related=tuple(_related(fault)),
        details={
            "inputs": [{"name": given.name, "dtype": given.dtype, "shape": given.shape} for given in fault.inputs],
            "first_index": fault.first,
            "backward_node": call.node or None,
        },
    )


def _place(call: Call) -> Place:
    """A call's own line, or for one that PyTorch's backward pass made, the forward operation's."""
    return _place_in(call.stack if call.stack.user_depth is not None or not call.forward.frames else call.forward)


def _place_in(stack: CallStack) -> Place:
    outermost = max(len(stack.frames) - 1, 0)
    shown = outermost if stack.user_depth is None else stack.user_depth
    return Place(tuple(SourceFrame(*frame) for frame in stack.frames), shown, False)


def _name(call: Call) -> str:
    return f"{call.name} in the backward pass ({call.node.rpartition('::')[2]})" if call.node else call.name


def _tensor(operand: Operand, name: str = "") -> str:
    signs = ["inf"] * bool(operand.positive_infinities) + ["-inf"] * bool(operand.negative_infinities)
    held = f", holding {' and '.join(signs)}" * bool(signs and not name)
    return f"{name or operand.name} ({operand.dtype}, shape {list(operand.shape)}{held})"


def _what(fault: BadResult) -> str:
    output = fault.output
    if fault.given:
        origin = f"NaN passed on by {_name(fault.call)}, from {_tensor(fault.given)}"
    else:
        value = "NaN" if fault.kind == "nan" else "infinity" if output.positive_infinities else "-infinity"
        inputs = [_tensor(operand) for operand in fault.inputs[:_MOST_INPUTS]]
        inputs += [f"{len(fault.inputs) - _MOST_INPUTS} more"] * (len(fault.inputs) > _MOST_INPUTS)
        listed = " and ".join(filter(None, (", ".join(inputs[:-1]), *inputs[-1:])))
        origin = f"{value} from {_name(fault.call)}" + f" of {listed}" * bool(inputs)
    goal = _tensor(output, output.name if output.name[:1].isalpha() else f"the result{output.name}")
    if not output.shape:
        return f"{origin}, as {goal}"
    if fault.count == 1:
        return f"{origin}; 1 element of {goal}, at {list(fault.first)}"
    return f"{origin}; {fault.count:,} elements of {goal}, the first at {list(fault.first)}"


def _advice(fault: BadResult) -> str | None:
    name = fault.call.name.removeprefix("aten.").removeprefix("_foreach_").removesuffix("_")
    if fault.given:
        return "it came from the host or from code that is not checked, so look at the data"
    if fault.kind == "overflow":
        return f"{fault.output.dtype} overflowed and a later result is finite but wrong, so compute this in float32"
    if fault.kind == "inf":
        cause = _INFINITY_CAUSES.get(name, f"an overflow of {fault.output.dtype}")
        return f"its inputs were finite, so look for {cause}"
    if fault.is_given_infinity or any(given.positive_infinities or given.negative_infinities for given in fault.inputs):
        is_softmax = "softmax" in name or name == "cross_entropy_loss"
        return "look for " + ("a row that holds inf, or only -inf" if is_softmax else "0 * inf, inf - inf or inf / inf")
    return "its inputs were finite" + (f", so look for {_NAN_CAUSES[name]}" if name in _NAN_CAUSES else "")


def _related(fault: BadResult) -> Iterator[RelatedPlace]:
    call, sequel = fault.call, fault.sequel
    if call.forward.frames and call.stack.user_depth is not None:
        yield RelatedPlace("its forward pass", _place_in(call.forward))
    if sequel and sequel.load:
        yield RelatedPlace("passed on by a kernel", place_of(sequel.load))
    elif sequel and sequel.call and _place(sequel.call).stack:
        yield RelatedPlace(_SEQUELS[sequel.outcome].format(_name(sequel.call)), _place(sequel.call))
