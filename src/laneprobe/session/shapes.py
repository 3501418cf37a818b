"""Chooses the launches of a kernel that Performance analyses, and the analysed launch that stands for each other one.

A launch is analysed if it is the first of its shape, or one of the first few of that shape with other inputs. Beyond
those limits it is analysed only at a new *scale*: when its grid, its tensors or one of its integers has a new size.
"""

import math
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from laneprobe.engines.base import Launch, LaunchInputs
from laneprobe.engines.sink import Grid
from laneprobe.errors import LaneprobeError
from laneprobe.measurements.pages import Bystander
from laneprobe.profiles.names import PERFORMANCE
from laneprobe.profiles.performance import LaunchShape, TensorSize
from laneprobe.recording.recorder import KernelInfo, Recorder
from laneprobe.session.modes import mode
from laneprobe.session.settings import Settings

MOST_SHAPES = 32
MOST_INPUTS = 4
"""For each shape."""
MOST_ANALYSED = 64
"""Of all shapes and scales together."""

_Geometry = tuple[Grid, Grid, int]
_Shape = tuple[_Geometry, tuple[int, ...]]
_Scale = tuple[int, ...]


class StandIn(NamedTuple):
    """The analysed launch that stands for another."""

    dispatch: int
    is_similar: bool = False
    """It had another shape, of about the same size."""


class KernelShapes:
    """The analysed launches of one compiled kernel."""

    def __init__(self, keeps_looking: bool = False) -> None:
        """With `keeps_looking`, a shape's 8th, 16th, 32nd and so on inputs are analysed too."""
        self._keeps_looking, self._unseen = keeps_looking, Counter[_Shape]()
        self._exact: dict[Hashable, StandIn] = {}
        self._by_shape: dict[_Shape, list[tuple[_Scale, StandIn]]] = {}
        self._by_scale: dict[_Scale, StandIn] = {}

    def stand_in(self, geometry: _Geometry, inputs: LaunchInputs) -> StandIn | None:
        """None if the launch is to be analysed. `geometry` is its grid, its block and its dynamic shared memory."""
        if found := self._exact.get((geometry, inputs)):
            return found
        scale, has_room = _scale(geometry, inputs), len(self._exact) < MOST_ANALYSED
        if same_shape := self._by_shape.get(shape := (geometry, inputs.sizes)):
            found = dict(same_shape).get(scale)
            self._unseen[shape] += 1
            is_due = self._keeps_looking and (self._unseen[shape] + 1).bit_count() == 1
            if has_room and (len(same_shape) < MOST_INPUTS or is_due or not found):
                return None
            return found or min(same_shape, key=lambda other: _distance(other[0], scale))[1]
        found = self._by_scale.get(scale)
        if has_room and (len(self._by_shape) < MOST_SHAPES or not found):
            return None
        return found or self._by_scale[min(self._by_scale, key=lambda other: _distance(other, scale))]

    def alike(self, geometry: _Geometry, inputs: LaunchInputs) -> StandIn | None:
        """An analysed launch of the same shape and scale, or else of the same scale."""
        scale = _scale(geometry, inputs)
        same_shape = dict(self._by_shape.get((geometry, inputs.sizes), []))
        return self._exact.get((geometry, inputs)) or same_shape.get(scale) or self._by_scale.get(scale)

    def has(self, geometry: _Geometry, inputs: LaunchInputs) -> bool:
        return (geometry, inputs) in self._exact

    def add(self, dispatch: int, geometry: _Geometry, inputs: LaunchInputs) -> None:
        scale = _scale(geometry, inputs)
        self._exact[geometry, inputs] = analysed = StandIn(dispatch)
        self._by_shape.setdefault((geometry, inputs.sizes), []).append((scale, analysed))
        self._by_scale.setdefault(scale, StandIn(dispatch, is_similar=True))


class LaunchShapes:
    """The analysed launches of all of a process's kernels. Threads that race at most analyse one more."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self.is_wanted = settings, PERFORMANCE in settings.analyzers
        self._kernels: WeakKeyDictionary[KernelInfo, KernelShapes] = WeakKeyDictionary()

    def of(self, kernel: KernelInfo) -> KernelShapes | None:
        # Under `random`, a launch that is drawn takes the place of the one before, and so needs its own analysis.
        return None if self._settings.dispatches == "random" else self._kernels.get(kernel)

    def place(self, launch: Launch) -> StandIn | LaunchInputs | None:
        """The analysed launch that stands for this one, or its inputs if it is to be analysed itself.

        None if it is no part of Performance's results.
        """
        if not self.is_wanted or launch.capture or (mode.trial and self._settings.autotune != "all"):
            return None
        inputs, shapes = _inputs(launch), self.of(launch.kernel)
        return (shapes.stand_in(_geometry(launch), inputs) if shapes else None) or inputs

    def is_analysed(self, launch: Launch) -> bool:
        """Whether an analysed launch had its shape and its very inputs."""
        return (shapes := self.of(launch.kernel)) is not None and shapes.has(_geometry(launch), _inputs(launch))

    def stand_in_for_captured(self, launch: Launch) -> StandIn | None:
        """The analysed launch that stands for one in a graph, which cannot be analysed itself."""
        shapes = self._kernels.get(launch.kernel)
        return shapes.alike(_geometry(launch), launch.inputs()) if shapes else None

    def record(
        self,
        recorder: Recorder,
        dispatch: int,
        launch: Launch,
        place: StandIn | LaunchInputs | None,
        is_instrumented: bool = True,
    ) -> None:
        """Records the `place` of a launch that has a number, before its results can arrive."""
        if isinstance(place, StandIn):
            launch.is_repeat = True
            recorder.same_shape(dispatch, *place)
        elif place:
            recorder.shape(dispatch, launch.kernel, shape_of(launch, has_tensors=bool(place.sizes)))
            # On the emulator, no times would show that later inputs differ, and no step has to stay fast.
            shapes = self._kernels.setdefault(launch.kernel, KernelShapes(keeps_looking=not self._settings.gpu_vendor))
            shapes.add(dispatch, _geometry(launch), place)
            if is_instrumented:
                recorder.measurements(dispatch, launch.measurements())


def shape_of(launch: Launch, has_tensors: bool = True) -> LaunchShape:
    tensors = (tensor for tensor in (launch.tensors() if has_tensors else ()) if not isinstance(tensor, Bystander))
    return LaunchShape(*_geometry(launch), tuple(TensorSize(tensor.name, tensor.size) for tensor in tensors))


def _inputs(launch: Launch) -> LaunchInputs:
    try:
        return launch.inputs()
    except (LaneprobeError, TypeError, ValueError, IndexError):
        # Instrumenting or starting it will name the cause.
        return LaunchInputs()


def _geometry(launch: Launch) -> _Geometry:
    return launch.grid, launch.block, launch.shared_bytes


def _scale(geometry: _Geometry, inputs: LaunchInputs) -> _Scale:
    """The power of two of each size."""
    sizes = math.prod(geometry[0]), math.prod(geometry[1]), sum(inputs.sizes), *inputs.numbers
    return tuple(size.bit_length() for size in sizes)


def _distance(first: _Scale, second: _Scale) -> int:
    return sum(abs(a - b) for a, b in zip(first, second, strict=False))
