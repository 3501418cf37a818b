"""Changes to other people's modules. Under the command they stay, and `laneprobe.profile` takes them back."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import wraps
from typing import Any

_scopes: list[ExitStack] = []


@contextmanager
def undone_after() -> Iterator[None]:
    """Whatever any thread patches meanwhile is put back, the latest first."""
    with ExitStack() as scope:
        _scopes.append(scope)
        try:
            yield
        finally:
            _scopes.remove(scope)


def is_temporary() -> bool:
    """Whether a patch that is made now will be taken back."""
    return bool(_scopes)


def on_leaving(undo: Callable[..., object], *arguments: object) -> None:
    if _scopes:
        _scopes[-1].callback(undo, *arguments)


def until_leaving(context: Callable[[], AbstractContextManager[object]]) -> None:
    """For one that only puts things back, so that the command has no need to enter it."""
    if _scopes:
        _scopes[-1].enter_context(context())


def patch(owner: object, name: str, value: object) -> None:
    """Set an attribute of a module, a class or an instance."""
    if name in vars(owner):
        on_leaving(setattr, owner, name, vars(owner)[name])
    else:
        on_leaving(_remove, owner, name)
    setattr(owner, name, value)


def set_variable(name: str, value: str) -> None:
    """Set an environment variable."""
    if name in os.environ:
        on_leaving(os.environ.__setitem__, name, os.environ[name])
    else:
        on_leaving(os.environ.pop, name, None)
    os.environ[name] = value


def replacing(owner: object, name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator that patches a function in, with the name and the signature of the one that it replaces."""

    def replace(function: Callable[..., Any]) -> Callable[..., Any]:
        patch(owner, name, wraps(getattr(owner, name))(function))
        return function

    return replace


def _remove(owner: object, name: str) -> None:
    with suppress(AttributeError):
        delattr(owner, name)
