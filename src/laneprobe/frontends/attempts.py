"""Whatever goes wrong while a launch on a card is measured, the program's kernel must run exactly once."""

from collections.abc import Callable
from typing import Any


class Attempt:
    """One launch. If the kernel has not started by its end, the caller starts the program's own."""

    has_started = False

    def start(self, launch: Callable[..., object], *arguments: Any) -> None:
        launch(*arguments)
        self.has_started = True

    def note(self, cause: object) -> str:
        """For the dispatch, once the attempt has failed."""
        return f"its results were lost: {cause}" if self.has_started else f"it ran bare, because with probes: {cause}"
