"""Heatmap: each kernel's tensors, and its pages."""

from collections.abc import Iterator, Sequence

from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import Dispatch, Page, TensorUse
from laneprobe.reports.section import Fields, Section
from laneprobe.reports.wording import INDENT, by_kernel, counted, heading, table, title

_HOTTEST = 10
_PAGE_COLUMNS = ("start_address", "end_address", "accesses", "reads", "writes", "atomics", "tensors")
_TENSOR_FIELDS = (
    "name", "start_address", "size", "bytes_touched", "bytes_read", "bytes_written", "distinct_bytes_read",
    "distinct_bytes_written", "times_reread",
)  # fmt: skip
_TENSOR_COLUMNS = {"tensor_bytes_touched": "bytes_touched", "tensor_times_reread": "times_reread"}


def _text(profile: Profile, verbose: bool) -> Iterator[str]:
    tensors, dispatches = by_kernel(profile.tensors()), profile.measured_dispatches()
    yield from heading("Memory heatmap report")
    kernels = by_kernel(profile.pages())
    if not kernels:
        yield "No access to global memory was measured"
    for kernel, pages in sorted(kernels.items(), key=lambda item: -sum(page.accesses for page in item[1])):
        yield ""
        yield f"{title(kernel)}, summed over {counted(dispatches[kernel], 'dispatch', 'dispatches')}"
        yield from (INDENT + line for line in (*_tensors(tensors.get(kernel, ())), *_pages(pages, verbose)))


def _tensors(tensors: Sequence[TensorUse]) -> Iterator[str]:
    """The busiest first. The order of their addresses differs from run to run."""
    ranked = sorted(tensors, key=lambda one: (-one.bytes_read - one.bytes_written, one.name))
    rows = [
        (one.name, one.size, one.bytes_touched, one.bytes_read, one.bytes_written, one.times_reread) for one in ranked
    ]
    return table(("tensor", "bytes", "touched", "read", "written", "times re-read"), rows)


def _pages(pages: Sequence[Page], verbose: bool) -> Iterator[str]:
    shown = sorted(pages, key=lambda page: (-page.accesses, page.start_address))[: None if verbose else _HOTTEST]
    rows = [
        (f"{page.start_address:#x}", page.reads, page.writes, page.atomics, ", ".join(page.tensors) or "(no argument)")
        for page in shown
    ]
    yield from table((f"page of {pages[0].size:,} B", "lane reads", "writes", "atomics", "tensors"), rows)
    if len(shown) < len(pages):
        yield f"and {counted(len(pages) - len(shown), 'more page')}; -v shows all"


def _page(page: Page) -> Fields:
    span = page.start_address, page.start_address + page.size - 1
    values = *span, page.accesses, page.reads, page.writes, page.atomics, list(page.tensors)
    return dict(zip(_PAGE_COLUMNS, values, strict=True))


def _fields(profile: Profile, dispatch: Dispatch) -> Fields:
    return {
        "pages": [_page(page) for page in profile.pages(dispatch)],
        "tensors": [{name: getattr(one, name) for name in _TENSOR_FIELDS} for one in profile.tensors(dispatch)],
    }


def _rows(profile: Profile, dispatch: Dispatch) -> Iterator[Fields]:
    tensors = {tensor.name: tensor for tensor in profile.tensors(dispatch)}
    for page in profile.pages(dispatch):
        own = {
            column: [getattr(tensors[one], name) for one in page.tensors] for column, name in _TENSOR_COLUMNS.items()
        }
        yield {**_page(page), **own}


SECTION = Section(_text, _fields, _rows, (*_PAGE_COLUMNS, *_TENSOR_COLUMNS))
