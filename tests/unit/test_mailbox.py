"""The ring of results, with this test in the GPU's place."""

from laneprobe.engines.nvidia.mailbox import Mailbox
from laneprobe.measurements.counters import Counts

# One global site and one shared: executions, used beyond those, used beyond the ideal, bytes in vain.
SUMS = [2, 3, 6, 1, 4, 0, 100, 0]
COUNTS = {0: Counts(2, 8, 4, 8 * 32 - 100, 0), 1: Counts(3, 4, 4, 0, 0)}


def post(mailbox, offset):
    mailbox.words[offset // 8 :][: len(SUMS)] = [value + 1 for value in SUMS]


def test_results_come_in_order_as_the_ring_wraps():
    mailbox, received = Mailbox(None, words=2 + 31), []
    for dispatch in range(1, 20, 2):
        first, second = (mailbox.reserve(number, [1, 2], 32) for number in (dispatch, dispatch + 1))
        assert mailbox.reserve(99, [1, 2], 32) is None
        post(mailbox, second)
        assert list(mailbox.arrived()) == []
        post(mailbox, first)
        received += mailbox.arrived()
    assert received == [(dispatch, COUNTS) for dispatch in range(1, 21)]


def test_another_process_finds_what_had_arrived(tmp_path):
    mailbox = Mailbox(tmp_path / "mailbox", words=100)
    failed, _, finished = (mailbox.reserve(dispatch, [1, 2], 32) for dispatch in (1, 2, 3))
    mailbox.cancel(failed, 2)
    post(mailbox, finished)
    assert list(Mailbox(tmp_path / "mailbox").arrived(past_missing=True)) == [(3, COUNTS)]
