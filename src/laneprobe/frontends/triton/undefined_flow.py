"""Follows undefined values through Triton's IR, to spare most kernels a rerun and to learn what each should be.

A load with a mask and no `other` is undefined where one of the mask's *conditions* is false. Most such values go,
element by element, to a store or a `where` with the same conditions, and end there. The rest may matter.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from laneprobe.frontends.triton.ir_tree import Operation, Value
from laneprobe.measurements.undefined import Use

Form = Literal["zero", "magnitude", "unsigned", "factor", "shifted", "exponential", "other"]
"""What has become of the 0 that Triton gives such an element. In the first four it is still 0: as it was, as `abs(x)`,
as an unsigned number, or multiplied by a tensor. It is `shifted` in `x - y`, and `exponential` in `exp(x - y)`."""
ZEROS = "zero", "magnitude", "unsigned", "factor"

_SAME_NUMBER = re.compile(
    r"arith\.(ext[fs]i?|trunc[fi]|sitofp|fptosi|select)|tt\.(broadcast|splat|fp_to_fp)|ttg\.convert_layout"
)
_ELEMENTWISE = re.compile(
    r"(arith|math)\.\w+|ttg\.convert_layout|tt\.(broadcast|splat|addptr|bitcast|fp_to_fp|precise_\w+|mulhiui|clampf"
    r"|int_to_ptr|ptr_to_int|extern_elementwise)"
)
_COMBINERS: dict[Use, re.Pattern[str]] = {
    "max": re.compile(r"arith\.(max|cmp[fi] [ous]g[te])"),
    "min": re.compile(r"arith\.(min|cmp[fi] [ous]l[te])"),
    "sum": re.compile(r"arith\.add"),
    "product": re.compile(r"arith\.mul"),
}
_UNSIGNED = re.compile(r"arith\.(extui|uitofp|m..ui|cmpi u)")
_EXPONENTIAL = re.compile(r'math\.exp2?\b|.*symbol = "\w+_exp2?f?(_f\d\d)?"')
_NEGATIVE, _ZERO = re.compile(r" (dense<)?-"), re.compile(r" (dense<)?0(\.0+e\+00)?[> ]")
_UPDATES: dict[str, Use] = {"max": "max", "min": "min"}
_MASKS = {"tt.load": 1, "tt.store": 2, "tt.atomic_rmw": 2}
"""Which operand is the mask."""


class Condition(NamedTuple):
    value: Value
    axes: tuple[int, ...]
    """Where those of its axes that are longer than 1 now lie."""


class Trace(NamedTuple):
    """Undefined elements in a value."""

    source: Operation
    """The load, or the operation that uses poison."""
    condition: Condition | None = None
    """They lie only where it is false. None if they may lie anywhere."""
    form: Form = "zero"
    use: Use | None = None
    """What first combined them with other elements, or else took them out of the kernel. The form is theirs then."""


def is_undefined_load(operation: Operation) -> bool:
    return operation.name == "tt.load" and len(operation.operands) == 2


def is_poison(value: Value) -> bool:
    return value.maker is not None and value.maker.name == "ub.poison"


def escaping_traces(module: Operation) -> set[Trace]:
    """The undefined elements that may reach memory, an address or a branch."""
    flow, size = _Flow(), -1
    while size != (size := sum(map(len, flow.traces.values()))):
        flow.visit(module, module)
    return flow.escaped


class _Flow:
    def __init__(self) -> None:
        self.traces: dict[Value, set[Trace]] = defaultdict(set)
        self.escaped: set[Trace] = set()

    def visit(self, operation: Operation, parent: Operation) -> None:
        name, results = operation.name, operation.results
        given = [
            {Trace(operation, form="other")} if is_poison(operand) else self.traces[operand]
            for operand in operation.operands
        ]
        if is_undefined_load(operation):
            conditions = _conditions(operation.operands[1], _shape(operation))
            self.traces[results[0]] |= {Trace(operation, condition) for condition in conditions}
        if any(given) and name.startswith(("scf.", "cf.")):
            self._branch(operation, parent, given)
        elif any(given):
            made = set(self._made(operation, given))
            for result in results:
                self.traces[result] |= made
        for region in operation.regions:
            for inner in region.operations:
                self.visit(inner, operation)

    def _escape(self, traces: Iterable[Trace], use: Use) -> None:
        self.escaped |= {trace._replace(condition=None, use=trace.use or use) for trace in traces}

    def _branch(self, operation: Operation, parent: Operation, given: Sequence[set[Trace]]) -> None:
        deciding = {"scf.for": 3, "scf.while": 0, "scf.yield": 0, "scf.condition": 1}.get(operation.name, len(given))
        self._escape(set().union(*given[:deciding]), "branch")
        owner = operation if operation.regions else parent
        for goals in (owner.results, *(region.parameters[owner.name == "scf.for" :] for region in owner.regions)):
            for goal, traces in zip(goals, given[deciding:], strict=False):
                self.traces[goal] |= {_carried(trace, owner) for trace in traces}

    def _made(self, operation: Operation, given: list[set[Trace]]) -> Iterable[Trace]:
        """The traces of the results."""
        name, operands, shape = operation.name, operation.operands, _shape(operation)
        if name in _MASKS:
            return self._access(operation, given)
        if name == "arith.select":
            given = [given[0], _unless(given[1], _conditions(operands[0], shape)), given[2]]
        elif name in ("arith.andi", "arith.ori") and re.search(r"\bi1\b|xi1\b", operation.types):
            deciding = (_conditions(other, shape, name == "arith.ori") for other in reversed(operands))
            given = [*map(_unless, given, deciding)]
        if _ELEMENTWISE.fullmatch(name):
            return (_computed(trace, operation, at, given) for at, traces in enumerate(given) for trace in traces)
        if name in ("tt.expand_dims", "tt.trans"):
            return (
                trace._replace(condition=_moved(trace.condition, operation)) if trace.condition else trace
                for trace in given[0]
            )
        if name in ("tt.reduce", "tt.scan"):
            return (_reduced(trace, operation, at) for at, traces in enumerate(given) for trace in traces)
        if name == "tt.dot":
            inner = len(shape) - 1, len(shape) - 2
            factors = (_combined(trace, inner[at], "dot") for at in (0, 1) for trace in given[at])
            return given[2] | {
                trace if trace.use else trace._replace(form="factor" if trace.form in ZEROS else "other")
                for trace in factors
            }
        everywhere = [trace._replace(condition=None) for traces in given for trace in traces]
        if name not in ("tt.print", "llvm.intr.assume") and (not operation.results or re.search("atomic|call", name)):
            self._escape(everywhere, "branch" if name == "tt.assert" else "store")
        return everywhere

    def _access(self, operation: Operation, given: list[set[Trace]]) -> Iterable[Trace]:
        at = _MASKS[operation.name]
        conditions = _conditions(operation.operands[at], _shape(operation)) if len(given) > at else set()
        self._escape(_unless(given[0], conditions), "address")
        self._escape(set().union(*given[at : at + 1]), "branch")
        if at == 2:
            update = operation.text.partition(",")[0]
            self._escape(_unless(given[1], conditions), _UPDATES.get(update.strip(), "store"))
        return set().union(*given[at + 1 :])


def _shape(operation: Operation) -> tuple[int, ...]:
    """That of its first tensor."""
    return next(iter(operation.shapes), ())


def _number(operation: Operation, attribute: str) -> int:
    return int(re.findall(rf"{attribute} = (\d+)", operation.text)[0])


def _is_true(value: Value) -> bool:
    return bool(value.maker and value.maker.name == "arith.constant" and "true" in value.maker.text)


def _conditions(mask: Value, shape: tuple[int, ...], negates: bool = False) -> set[Condition]:
    """Those whose conjunction is the mask, or with `negates` its `not`, as far as that is plain to see."""
    maker = mask.maker
    if maker and maker.name in ("tt.splat", "tt.broadcast", "ttg.convert_layout", "tt.expand_dims", "tt.trans"):
        inner = _conditions(maker.operands[0], () if maker.name == "tt.splat" else _shape(maker), negates)
        return {_moved(condition, maker) for condition in inner}
    if maker and negates and maker.name == "arith.xori" and _is_true(maker.operands[1]):
        return _conditions(maker.operands[0], shape)
    if negates or _is_true(mask):
        return set()
    if maker and maker.name == "arith.andi":
        return _conditions(maker.operands[0], shape) | _conditions(maker.operands[1], shape)
    return {Condition(mask, tuple(axis for axis, size in enumerate(shape) if size > 1))}


def _is_zero(value: Value | None) -> bool:
    return bool(value and value.maker and value.maker.name == "arith.constant" and _ZERO.match(value.maker.text))


def _moved(condition: Condition, operation: Operation) -> Condition:
    if operation.name == "tt.expand_dims":
        new = _number(operation, "axis")
        return condition._replace(axes=tuple(axis + (axis >= new) for axis in condition.axes))
    if operation.name == "tt.trans":
        order = [*map(int, re.findall(r"i32: ([\d, ]+)>", operation.text)[0].split(","))]
        return condition._replace(axes=tuple(map(order.index, condition.axes)))
    return condition


def _unless(traces: set[Trace], conditions: set[Condition]) -> set[Trace]:
    return {trace for trace in traces if trace.condition not in conditions}


def _carried(trace: Trace, loop: Operation) -> Trace:
    """A condition that is computed inside a loop is another in each iteration."""
    is_inner = trace.condition and loop.results and trace.condition.value.depth > loop.results[0].depth
    return trace._replace(condition=None) if is_inner else trace


def _use(combiner: Operation) -> Use | None:
    return next((use for use, pattern in _COMBINERS.items() if pattern.match(combiner.name + combiner.text)), None)


def _combined(trace: Trace, axis: int, use: Use) -> Trace:
    """After the elements along an axis have met. Rows that are undefined as a whole stay apart from the others."""
    if trace.condition and axis not in trace.condition.axes:
        return trace
    return trace._replace(condition=None, use=trace.use or use)


def _reduced(trace: Trace, operation: Operation, operand: int) -> Trace:
    region, axis = operation.regions[0], _number(operation, "axis")
    combiners = [inner for inner in region.operations if region.parameters[operand] in inner.operands and _use(inner)]
    if combiners and not trace.use and _UNSIGNED.match(combiners[0].name + combiners[0].text) and trace.form == "zero":
        trace = trace._replace(form="unsigned")
    trace = _combined(trace, axis, (combiners and _use(combiners[0])) or "reduction")
    if trace.condition and operation.name == "tt.reduce":
        axes = tuple(own - (own > axis) for own in trace.condition.axes)
        return trace._replace(condition=trace.condition._replace(axes=axes))
    return trace


def _computed(trace: Trace, operation: Operation, at: int, given: Sequence[set[Trace]]) -> Trace:
    """After an elementwise operation, whose operand `at` held it."""
    name, form, operands = operation.name, trace.form, operation.operands
    if trace.use or (_SAME_NUMBER.fullmatch(name) and (name != "arith.select" or at)):
        return trace
    partner = operands[1 - at] if len(operands) == 2 else None
    is_zero = form in ZEROS
    meets_zero = bool(partner) and any(
        other.condition == trace.condition and other.form in ZEROS and not other.use for other in given[1 - at]
    )
    if name.startswith("arith.add") and _is_zero(partner):
        return trace
    if partner and partner.is_carried and not name.startswith("arith.cmp") and (use := _use(operation)):
        return trace._replace(use=use)
    if name.startswith("math.abs") or (name.startswith("arith.mul") and partner is operands[at]):
        form = "magnitude" if is_zero else "other"
    elif name.startswith("arith.mul") or (name.startswith("arith.div") and at == 0):
        scale = partner.maker if partner else None
        keeps_order = scale and scale.name in ("tt.splat", "arith.constant") and not _NEGATIVE.match(scale.text)
        form = form if keeps_order else "factor" if is_zero or meets_zero else "other" if form == "shifted" else form
    elif name.startswith(("arith.add", "arith.sub")) and is_zero and meets_zero:
        form = "zero" if form == "zero" and name.startswith("arith.add") else "factor"
    elif name.startswith(("arith.add", "arith.max", "arith.min")) or (name.startswith("arith.sub") and at == 0):
        form = "shifted" if form in ("zero", "shifted") else "other"
    elif _UNSIGNED.match(name):
        form = "unsigned" if form == "zero" else form
    elif operation.text.startswith((" ne,", " une,")) and _is_zero(partner):
        form = "factor" if is_zero else "other"
    else:
        form = "exponential" if _EXPONENTIAL.match(name + operation.text) and form in ("zero", "shifted") else "other"
    return trace._replace(form=form)
