"""The ring of results, with this test in the GPU's place."""

from laneprobe.engines.nvidia.count_collector import Mailbox, ResultLayout, read_entry
from laneprobe.engines.nvidia.counters import CounterLayout, KnownCost, Tag
from laneprobe.measurements.counters import Counts
from laneprobe.measurements.mapped import mapped_words

# Site 0 is global and site 4 shared: executions, used beyond those, used beyond the ideal, addresses beyond used.
# Site 4 also ran 5 times at its known cost.
FORM = ResultLayout(CounterLayout.of(9, [Tag(0, 0, 0, 4, KnownCost()), Tag(4, 1, 8, 0, KnownCost(2, 1))]))
SUMS = [2, 6, 4, 31, 3, 1, 0, 0, 5, 0, 0, 0]
COUNTS = {0: Counts(2, 8, 4, 4 * 39, 0), 4: Counts(8, 14, 9, 0, 0)}


def post(mailbox, offset, launches=1):
    mailbox.words[offset // 8 :][: len(SUMS) + 1] = [value + 1 for value in (*SUMS, launches)]


def arrived(mailbox, **options):
    entries, end = mailbox.arrived(**options)
    mailbox.free(end)
    read = ((dispatch, *read_entry(entry)) for dispatch, entry in entries)
    return [(dispatch, results.counts, launches) for dispatch, results, launches in read]


def test_results_come_in_order_as_the_ring_wraps():
    mailbox, received = Mailbox(None, words=2 + 59), []
    for dispatch in range(1, 20, 2):
        first, second = (mailbox.reserve(number, FORM) for number in (dispatch, dispatch + 1))
        assert mailbox.reserve(99, FORM) is None
        post(mailbox, second)
        assert arrived(mailbox) == []
        post(mailbox, first)
        received += arrived(mailbox)
    assert received == [(dispatch, COUNTS, 1) for dispatch in range(1, 21)]


def test_an_entry_that_has_arrived_in_part_is_not_read():
    mailbox = Mailbox(None, words=100)
    offset = mailbox.reserve(1, FORM)
    post(mailbox, offset)
    mailbox.words[offset // 8 + 2] = 0
    assert arrived(mailbox) == []


def test_another_process_finds_what_had_arrived(tmp_path):
    mailbox = Mailbox(tmp_path / "mailbox", words=100)
    unwanted, _, replayed = (mailbox.reserve(dispatch, FORM) for dispatch in (0, 2, 3))
    post(mailbox, unwanted)
    post(mailbox, replayed, launches=9)
    assert arrived(Mailbox(tmp_path / "mailbox"), past_missing=True) == [(2, {}, 0), (3, COUNTS, 9)]
    assert arrived(mailbox, past_missing=True) == []


def test_private_memory_needs_no_more_than_condas_python_has(monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)
    assert mapped_words(None, 3).tolist() == [0, 0, 0]
