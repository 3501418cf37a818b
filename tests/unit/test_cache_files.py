"""The files in which the Triton frontend keeps compiled code."""

from laneprobe.engines.cache_files import cached


def test_each_key_is_made_once_and_leaves_one_file(tmp_path):
    made = iter([b"first", b"second", b"third"])
    wanted = [("a", "s"), ("b", "s"), ("a", "s"), ("a", "hsaco"), ("b", "s")]
    found = [cached(tmp_path, key, suffix, made.__next__) for key, suffix in wanted]
    assert found == [b"first", b"second", b"first", b"third", b"second"]
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".hsaco", ".s", ".s"]


def test_a_folder_that_cannot_be_written_loses_nothing(tmp_path):
    assert cached(tmp_path / "gone", "a", "s", lambda: b"made") == b"made"
