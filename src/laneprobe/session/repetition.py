"""What the session would do with later launches like one that it has just run, for a frontend to do without it."""

from collections.abc import Sequence
from ctypes import c_uint64
from typing import NamedTuple

from laneprobe import notes
from laneprobe.engines.base import InstrumentedKernel, Launch
from laneprobe.engines.recipe import Recipe
from laneprobe.session.session import Session
from laneprobe.session.shapes import StandIn

_AFTER_COUNTING = notes.NOT_FIRST, notes.NOT_LISTED, notes.NOT_DRAWN, notes.OUT_OF_SCOPE


class Limit(NamedTuple):
    """A repetition holds while one of the session's counters is below a number. Each launch adds 1 to that."""

    counter: c_uint64
    until: int


class Repetition(NamedTuple):
    """It holds for launches with the same kernel, block and stream, for which the filter of ranges says the same."""

    note: str | None = None
    """Why they are not measured."""
    recipe: Recipe | None = None
    stand_in: StandIn | None = None
    """With one, they must have the same grid and inputs too."""
    is_by_scale: bool = False
    """Their numbers need only have the same scale, unless they are those of an analysed launch."""
    is_by_grid: bool = False
    limits: Sequence[Limit] = ()
    is_for_any_arguments: bool = False
    """They are left out, and their kernel's code need not be read."""


def repetition_of(session: Session, launch: Launch, kernel: InstrumentedKernel | None) -> Repetition | None:
    """`kernel` is what `Session.launch` gave. None if the session has to see each launch."""
    settings, note = session.settings, launch.note
    is_left_out = note is not None and bool(note in notes.BY_CHOICE or launch.obstacle())
    is_unread = is_left_out and note != notes.OUT_OF_SCOPE
    repetition = Repetition(note, is_by_grid=any(settings.selection.blocks), is_for_any_arguments=is_unread)
    if is_left_out and note not in _AFTER_COUNTING:
        return repetition
    if settings.dispatches == "random" or (settings.stop_at_fault and not note):
        return None
    if session.listed:
        counter = session.launch_counts[launch.kernel.name]
        repetition = repetition._replace(limits=[Limit(counter, session.listed.next_change(counter.value) - 1)])
    if is_left_out:
        return repetition
    if isinstance(stand_in := session.shapes.place(launch), StandIn):
        is_by_scale = not session.shapes.is_analysed(launch)
        repetition = repetition._replace(stand_in=stand_in, is_by_scale=is_by_scale, is_by_grid=True)
        if not session.other_metrics:
            untimed = Limit(session.timer.repeats[stand_in.dispatch], session.timer.next_timed(stand_in))
            # One that holds for no launch serves only to keep an analysed launch's inputs from going by their scale.
            if untimed.counter.value == untimed.until and (untimed.until or is_by_scale):
                return None
            return repetition._replace(note=None, recipe=Recipe(), limits=[*repetition.limits, untimed])
        if stand_in.is_similar:
            return None
    elif stand_in:
        return None
    if note:
        return repetition
    if not (kernel and (recipe := kernel.recipe(launch))):
        return None
    return repetition._replace(recipe=recipe, is_by_grid=repetition.is_by_grid or not recipe.is_for_any_grid)
