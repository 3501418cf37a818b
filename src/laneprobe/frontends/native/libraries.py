"""`--library-filter`: which files of a HIP program are left unmeasured."""

import os
import re
from collections.abc import Iterable, Sequence

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def is_excluded(globs: Sequence[str], paths: Iterable[str]) -> bool:
    """`paths` are the names of one file. A glob that is not absolute matches whole trailing components."""
    names = {form(path) for path in paths if path for form in (os.path.abspath, os.path.realpath)}
    return any(re.fullmatch(_pattern(glob), name, re.DOTALL) for glob in globs for name in names)


def _pattern(glob: str) -> str:
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", glob)
    return "(?:.*/)?" * (not glob.startswith("/")) + "".join(_WILDCARDS.get(one) or re.escape(one) for one in parts)
