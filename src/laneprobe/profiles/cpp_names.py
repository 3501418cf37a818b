"""C++ names, made short enough for a line of a report. So are those that `torch.compile` makes."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

LONGEST = 60
_DEEPEST = 4
_BRACKETS = re.compile(r"([<>])")
_LAMBDAS = re.compile(r"(?:::)?\{lambda#\d+\}(?:::operator(?: const)?::\{lambda#\d+\})*")
_NAMESPACES = re.compile(r"\b(?:\w+::)+(?!lambda\b)(?=\w)")
_GENERATED = re.compile(r"^(triton_\w{38})\w{4,}(\w{12})$")
_CLASS = re.compile(r"\b[A-Za-z]\w{8,}")
_PLUMBING = re.compile(r"\b(?:std|at|c10|cub|thrust|cutlass|rocprim|hipcub)::")


@lru_cache(maxsize=4096)
def short_name(name: str) -> str:
    """The name without its result and parameters, and without as much of the rest as it takes to be short."""
    forms = list(_forms(name))
    return next((form for form in forms[1:] if len(form) <= LONGEST and not _PLUMBING.search(form)), forms[-1])


def distinct_names(names: Iterable[str]) -> dict[str, str]:
    """Short names for a list. Those that would be the same get their shortest form that tells them apart."""
    alike: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        alike.setdefault(short_name(name), []).append(name)
    found: dict[str, str] = {}
    for short, group in alike.items():
        choices = (forms for forms in zip(*map(_forms, group), strict=True) if len(set(forms)) == len(group))
        found |= dict(zip(group, min(choices, key=lambda forms: len(forms[0])) if group[1:] else [short], strict=True))
    return found


def without_signature(name: str) -> str:
    """The name without its result and parameters. Template arguments may hold parentheses too."""
    depth, name = 0, name.replace("(anonymous namespace)::", "")
    for at in reversed(range(len(name) if name.endswith(")") else 0)):
        if not (depth := depth + (name[at] == ")") - (name[at] == "(")):
            name = name if name[:at].endswith(" ") or not at else name[:at]
            # Only a template's name starts with its result, which ends at the last space outside all brackets.
            spaces = (at for at, letter in enumerate(name) if letter == " " and name.endswith(">"))
            return name[max((at for at in spaces if _is_closed(name[:at])), default=-1) + 1 :]
    return name.removeprefix("void ")


def _is_closed(text: str) -> bool:
    return text.count("<") == text.count(">") and text.count("(") == text.count(")")


def _forms(name: str) -> Iterator[str]:
    """The same number of forms for every name, from the whole to the shortest."""
    yield name
    yield (plain := re.sub(r"HIP_vector_type<(\w+), (\d)u>", r"\1\2", without_signature(name)))
    # Numba puts its options into tags.
    plain = re.sub(r"\[abi:\w+\]", "", plain)
    if "::" in plain:
        plain = _NAMESPACES.sub("", _LAMBDAS.sub("::lambda", _without_parentheses(plain)))
        plain = re.sub(r"\b(\d+)[ul]+\b", r"\1", plain).replace(" >", ">")
    yield plain
    for depth in reversed(range(1, _DEEPEST)):
        yield _cut(plain, depth, "")
    head, bracket, arguments = _cut(plain, 1, "").partition("<")
    # A generic kernel is known by its functor, which is mostly its first argument that is no number or plain type.
    functor = _CLASS.search(arguments)
    yield f"{head}<{functor[0]}, ...>" if functor and "," in arguments else head + bracket + arguments
    # torch.compile names a kernel after all its operations, and ends the name with a number.
    yield _GENERATED.sub(r"\1...\2", _cut(plain, 0, "<...>"))


def _without_parentheses(name: str) -> str:
    """Parameter lists go, and so do the casts before template arguments."""
    for _ in range(_DEEPEST):
        name = re.sub(r"\([^()]*\)", "", name)
    return name


def _cut(name: str, most: int, mark: str) -> str:
    """The name with `mark` in the place of each list of template arguments that lies within `most` others."""
    kept, depth = [], 0
    for part in _BRACKETS.split(name):
        depth += part == "<"
        if depth <= most:
            kept.append(part)
        elif part == "<" and depth == most + 1:
            kept.append(mark)
        depth -= part == ">" and depth > 0
    return "".join(kept)
