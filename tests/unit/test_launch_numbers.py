"""The lists and ranges of `--dispatches`."""

import pytest

from laneprobe.errors import UsageError
from laneprobe.session.launch_numbers import launch_numbers


@pytest.mark.parametrize(
    ("choice", "numbers"),
    [
        ("1", [1]),
        ("5,2", [2, 5]),
        ("1-10", range(1, 11)),
        ("10-", range(10, 300)),
        ("2,298-:1", [2, 298, 299]),
        ("1::100", [1, 101, 201]),
        ("297:", [297, 298, 299]),
        ("1,3,4:3", [1, 3, 4, 5, 7, 8, 9, 11, 12]),
        ("1,3:2:6", [1, 3, 7, 9]),
        ("2-6:3:2", range(2, 11)),
    ],
)
def test_a_choice_holds_these_launches(choice, numbers):
    assert [number for number in range(1, 300) if number in launch_numbers(choice)] == list(numbers)


@pytest.mark.parametrize("choice", ["", "0", "1-0", "5-2", "-3", "1,,2", "1 2", "1:0", "1::0", "3-:2", "1:2:3:4", "٣"])
def test_a_bad_choice_is_refused(choice):
    with pytest.raises(UsageError, match="--dispatches"):
        launch_numbers(choice)
