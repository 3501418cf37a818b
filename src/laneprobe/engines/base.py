"""The interface between a session and an engine.

An engine executes launches for one target: on a GPU, or on the emulator. A frontend describes each launch as a
`Launch`. The session filters and numbers it, and has the `Engine` time it or run it as an `InstrumentedKernel`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from laneprobe.engines.known import KnownLaunch, KnownLaunches
from laneprobe.engines.recipe import Recipe
from laneprobe.engines.sink import EngineSession, Grid, KernelKey, Plan, ResultSink
from laneprobe.measurements.faults import Argument
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.pages import Bystander, Tensor
from laneprobe.targets.model import Target
from laneprobe.targets.names import find_target

FindArguments = Callable[[], Sequence[Argument | None]]
CheckAgain = Callable[[int, Sequence[Argument | None], Callable[[int], None]], None]
TICKET_MASK = (1 << 22) - 1
"""A ticket is the dispatch under this mask. A frontend that counts launches by itself adds `OWN_TICKETS` to that."""
GRAPH_TICKETS, OWN_TICKETS = 1 << 22, 1 << 23


class ScreenedLaunch(NamedTuple):
    """How to check later launches outside captures: with one kernel and nothing else, unless that is long.

    They must have this launch's stream and shape, and its arguments under the `masks`. Each pointer must lie as far
    from the ends of its storage and its view, and share its storage with the same others.
    """

    function: int
    word: int
    """Plus a ticket, it is the function's extra argument."""
    like: int
    """A clean dispatch, whose results such a launch has unless the engine replaces them."""
    masks: Mapping[int, int]
    """As `KnownLaunches` has them."""
    arguments: Sequence[Argument | None]
    """This launch's, by slot."""
    written: Collection[int]
    """The slots that the kernel stores to."""
    expect: Callable[[int, int, FindArguments], None]
    """Takes each launch's ticket and dispatch, and what gives its `bounds` if it faults. That must hold no tensor."""
    follower: int = 0
    check: CheckAgain | None = None
    """With a `follower`, this takes the place of `expect`, and there is no ticket.

    It takes the dispatch, the launch's `bounds`, and what starts the function and then, with a word, the follower.
    """


INSTRUMENTING = "instrumenting {}; later runs take it from the cache"


class LaunchInputs(NamedTuple):
    """What may make two launches of one kernel and grid take different times."""

    sizes: tuple[int, ...] = ()
    """Of the tensors."""
    numbers: tuple[int, ...] = ()
    """The integer arguments."""
    data: Hashable = None
    """It differs when the kernel may load other addresses or bounds."""

    @classmethod
    def of_native(cls, tensors: Iterable[Tensor], values: Sequence[bytes], contents: Hashable = None) -> "LaunchInputs":
        """For arguments that are only bytes, of which any may be an integer or point to integers."""
        sizes = tuple(tensor.size for tensor in tensors if not isinstance(tensor, Bystander))
        numbers = tuple(int.from_bytes(value, "little", signed=True) for value in values if len(value) <= 8)
        return cls(sizes, numbers, (tuple(map(bytes, values)), contents))


@dataclass(eq=False)
class Launch(ABC):
    """One launch of a kernel. A frontend subclasses it, and reads the code and the arguments only when asked."""

    kernel: KernelKey
    grid: Grid
    """In blocks."""
    block: Grid
    """In threads."""
    shared_bytes: int = 0
    """The shared memory that it asks for in each block, beyond the code's own."""
    stream: int = 0
    device: int | None = None
    """None for the stream's device. `Engine.using` then fills it in."""
    capture: int | None = None
    """The graph capture that it is part of, or 0. With None, the engine asks the GPU."""
    is_repeat: bool = False
    """Performance has analysed another launch of its shape, and wants nothing of this one."""
    has_started: bool = False
    """The kernel has been started, with or without probes, and must not be started again."""
    was_refused: bool = False
    """Starting the program's own kernel raised an error, which is the program's to see."""
    note: str | None = None
    """Why the session left it out before it had a number, as it would a later one like it."""
    known: KnownLaunch | None = None
    """Once it is measured: how later launches with its key can run, if that is settled."""
    screened: ScreenedLaunch | None = None
    """The same under Sanitize."""
    is_remote: ClassVar[bool] = False
    """It was intercepted in another process, which makes its own call after all unless the kernel `has_started`."""

    def obstacle(self) -> str | None:
        """Why the frontend cannot offer the launch. Such a launch never reaches the filters."""
        return None

    @abstractmethod
    def code(self) -> Any:
        """The kernel's code, as one of the records in `kernel_code`. An equal launch gives the same object."""

    def tensors(self) -> Iterable[Tensor]:
        """The arrays that the arguments point to."""
        return ()

    def parameters(self) -> Sequence[bytes] | None:
        """The bytes of the code's first parameters. None if these and its shape do not describe the launch."""
        return None

    def inputs(self) -> LaunchInputs:
        """What Performance tells launches apart by. It is asked at every launch, and may raise as `code` does."""
        return LaunchInputs()

    def measurements(self) -> Iterable[object]:
        """Dataclasses with what the frontend knows for Performance's models. Only an analysed launch is asked.

        It is asked before the launch starts, and leaves out what it cannot find out, in place of raising.
        """
        return ()

    def kernel_records(self) -> Iterable[object]:
        """Dataclasses that hold for all the kernel's launches. Only its first measured launch is asked."""
        return ()

    def bounds(self, dispatch: int, written: Iterable[int]) -> Sequence[Argument | None]:
        """What each of the code's pointers may reach, for Sanitize on a GPU. It may write those in `written`."""
        return ()

    def on_host(self) -> Any:
        """The same launch as a `HostLaunch`, for a replay.

        Its arguments keep their addresses on the GPU, and its regions are only what the GPU need not be asked for.
        """
        raise NotImplementedError

    def note_outputs(self, dispatch: int) -> None:  # noqa: B027
        """Under `--uninitialized`, once it has started: has the frontend check the reads of what it stores to."""

    def prepare(self, function: int) -> None:  # noqa: B027
        """Gives an instrumented function what the program has set in the original since that was loaded."""

    def start(self, function: int = 0, workspace: int = 0) -> None:
        """Starts an instrumented function with the address of its workspace, or else the program's own kernel."""
        self.was_refused = not function
        self._start(function, workspace)
        self.has_started, self.was_refused = True, False

    def _start(self, function: int, workspace: int) -> None:
        """The frontend's call into the GPU's runtime. The emulator executes a launch itself, and never asks."""
        raise NotImplementedError


class FastPath(NamedTuple):
    """How later launches with a key can be counted without a `Launch`, on its stream and outside captures."""

    function: int
    run: Callable[[int, Callable[[int], None]], None]
    """Takes the dispatch, and what starts the function with a workspace. It fails only after that start."""


class InstrumentedKernel(ABC):
    """A kernel that is ready to be measured on one device."""

    plan: Plan
    """Its sites and blocks. If that has an obstacle, it is not launched."""
    known: KnownLaunches | None = None
    """None if every launch needs all its probes."""

    @abstractmethod
    def launch(self, dispatch: int, launch: Launch) -> None:
        """Starts the kernel at most once. Its results reach the sink now or later."""

    def recipe(self, launch: Launch) -> Recipe | None:
        """How to measure later launches like one that it has just started, if that needs no engine."""
        return None

    def fast_path(self, launch: Launch) -> FastPath | None:
        """For a launch that it has just measured, and whose counts are not all known."""
        return None


class Engine(ABC):
    """Executes the launches of one process. Failures that leave the program sound are `LaneprobeError`s."""

    can_fall_back: ClassVar[bool] = True
    """When measuring fails, the kernel has either not started or runs to its end. If not, errors reach the program."""

    def __init__(self, session: EngineSession, runtime: Any = None) -> None:
        """`runtime` is the frontend's link to the GPU's runtime, which may lie in another process."""
        self.session = session

    @cached_property
    def target(self) -> Target:
        """What the run's kernels are compiled for. Vendor, wave size and line size come from here."""
        return find_target(self.session.settings.target)

    def using(self, launch: Launch) -> AbstractContextManager[object]:
        """Makes the launch's device current. `instrument`, `time` and an instrumented launch happen inside it."""
        return nullcontext()

    def obstacle(self, launch: Launch) -> str | None:
        """Why a launch that passed the filters cannot be measured or timed, such as its capture into a graph."""
        return None

    def is_capturing(self, stream: int) -> bool:
        """Whether the stream's launches are being captured into a graph."""
        return False

    @abstractmethod
    def instrument(self, launch: Launch) -> InstrumentedKernel:
        """The launch's kernel with the probes that the session wants. It is built once for each `Launch.code`."""

    def expect(self, describe: Callable[[], Any], target: Target, block: Grid) -> None:  # noqa: B027
        """A kernel may be launched soon. `describe` gives its code anew, for another thread to start on."""

    @abstractmethod
    def time(self, dispatch: int, launch: Launch) -> None:
        """Starts the uninstrumented kernel at most once. Its times reach the sink now or later."""

    def run(self, launch: Launch) -> None:
        """Starts the uninstrumented kernel, and records nothing."""
        launch.start()

    def remark(self, launch: Launch) -> str | None:
        """What `run` will do otherwise than the program asked, for the launch's note."""
        return None

    def fill(self, address: int, size: int, stream: int | None) -> None:  # noqa: B027
        """Marks a native program's new allocation as unwritten: in the order of a stream, or at once."""

    def poll(self, wait: bool = False) -> None:  # noqa: B027
        """Records the results that have arrived. With `wait`, it first waits for all that are under way."""

    def record_posted(self) -> None:  # noqa: B027
        """Records the faults that lie in the host's memory. It makes no call of the GPU's runtime."""

    def reset(self) -> None:  # noqa: B027
        """Records all results and forgets the current device, which the program is about to reset."""

    def close(self) -> None:  # noqa: B027
        """Records all results, for a session that ends before its process does."""

    @staticmethod
    def builds_for_sanitize(cache: Path) -> Iterable[Callable[[], object]]:
        """What compiles each piece of C that most checked launches need, given the emulator's cache folder."""
        return ()

    @staticmethod  # noqa: B027
    def recover(sink: ResultSink, analyzers: Sequence[str], metrics: Metrics) -> None:
        """Records what the process that wrote to a sink left behind when it died. The parent calls it after the run."""
