"""What the ring does with the writes of a GPU, whose words arrive in any order, or never."""

import threading

import numpy as np
import pytest

from laneprobe.measurements.events import CONTROL_WORDS, HEADER_WORDS, TAG, Ring, unpack

LANES, CAPACITY = 4, 8
RECORD_WORDS = HEADER_WORDS + LANES


@pytest.fixture
def writer(tmp_path):
    return Ring(tmp_path / "ring", LANES, CAPACITY)


@pytest.fixture
def reader(writer, tmp_path):
    return Ring(tmp_path / "ring", LANES)


def records(points):
    """Record n has n % 5 addresses, from 0 up."""
    made = np.zeros((len(points), RECORD_WORDS), np.uint64)
    for row, point in zip(made, points, strict=True):
        words = [point | point % 5 << 32, *[0] * (HEADER_WORDS - 1), *range(point % 5)]
        row[: len(words)] = [word | TAG for word in words]
    return made


def points(taken):
    return unpack(taken)[0]["point"].tolist() if len(taken) else []


@pytest.mark.parametrize("late", range(RECORD_WORDS))
def test_records_wait_for_their_last_word(writer, reader, late):
    writer.put(records([1, 4, 2]))
    at = CONTROL_WORDS + RECORD_WORDS + late
    word, writer.words[at] = writer.words[at], 0
    assert (points(reader.view(0, 1)), reader.view(0, 3)) == ([1], None)
    writer.words[at] = word
    headers, addresses = unpack(reader.view(1, 2))
    assert (headers["point"].tolist(), addresses.tolist()) == ([4, 2], [0, 1, 2, 3, 0, 1])


def test_whole_records_behind_one_that_a_killed_writer_tore_are_kept_in_order(writer, reader):
    writer.put(records(range(6)))
    reader.release(0, 6)
    writer.put(records(range(6, 11)))
    writer.words[CONTROL_WORDS + 6 * RECORD_WORDS + 3] = 0
    assert points(reader.whole_ones(6, CAPACITY)) == [7, 8, 9, 10]


def test_room_comes_back_in_order_and_an_old_lap_is_not_taken_for_a_new_one(writer, reader):
    writer.put(records(range(CAPACITY)))
    reader.release(2, 2)
    assert (writer.words[0], reader.has_begun(CAPACITY + 1)) == (CAPACITY, False)
    reader.release(0, 2)
    assert writer.words[0] == CAPACITY + 4


def test_a_writer_that_laps_the_ring_waits_for_the_reader(writer, reader):
    threading.Thread(target=writer.put, args=(records(range(100)),), daemon=True).start()
    seen = []
    while len(seen) < 100:
        if (pair := reader.view(len(seen), 2)) is not None:
            seen += points(pair)
            reader.release(len(seen) - 2, 2)
    assert seen == list(range(100))


def test_no_writer_waits_for_a_reader_that_has_left(writer, reader):
    thread = threading.Thread(target=writer.put, args=(records(range(100)),), daemon=True)
    thread.start()
    reader.abandon()
    thread.join(60)
    assert writer.position == 100
