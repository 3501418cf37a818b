"""What Sanitize and samples on a card need to know of a Triton kernel, and of each of its launches."""

from collections.abc import Sequence
from functools import reduce
from operator import getitem
from types import SimpleNamespace
from typing import Any

from laneprobe.engines.locations import FindFile
from laneprobe.engines.nvidia.checks.module import Request
from laneprobe.engines.sanitizing.ledger import Launched, Ledger, Pointer
from laneprobe.frontends.card_checks import Check
from laneprobe.frontends.card_samples import Names
from laneprobe.frontends.session import Grid
from laneprobe.frontends.triton.math_calls import math_calls
from laneprobe.frontends.triton.storages import hold, note_launch, pointer_parameters
from laneprobe.measurements.faults import Writer


class KernelFacts:
    def __init__(self, kernel: Any) -> None:
        self._name, self._asm, self._shared_bytes = kernel.name, kernel.asm, kernel.metadata.shared
        has_tma = bool(getattr(kernel.metadata, "tensordesc_meta", None))
        self._pointers = list(pointer_parameters(kernel.src.signature, has_tma))

    def tensor_names(self, pointers: Sequence[str]) -> Names:
        """`pointers` are those of the PTX, which end with Triton's own two."""
        own = pointers[:-2] if len(pointers) == len(self._pointers) + 2 else ()
        return {(symbol, 0): one.name for symbol, one in zip(own, self._pointers, strict=False)}

    def request(self, files: FindFile, finds_poison: bool) -> Request:
        from laneprobe.frontends.triton.numbering import Numbering

        text = next((self._asm[stage] for stage in ("ttir", "ttgir") if stage in self._asm), "")
        operations = Numbering(text, files).written()
        pointers = [Pointer(one.dtype, one.element_size) for one in self._pointers]
        return Request(pointers, math_calls(SimpleNamespace(asm=self._asm)), operations, finds_poison)

    def check(self, ledger: Ledger, dispatch: int, grid: Grid, values: tuple[Any, ...]) -> Check:
        held = [hold(name, reduce(getitem, path, values)) for name, path, _, _ in self._pointers]
        note_launch(held, map(held.__getitem__, ledger.written), Writer(self._name, dispatch))
        return Check(ledger, Launched([one and one.argument for one in held], grid, self._shared_bytes))
