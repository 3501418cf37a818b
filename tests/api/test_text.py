"""What a report says of the counts that it lacks or cannot trust."""

from made_up import kernel


def test_no_count_reads_as_a_clean_one(saved, command):
    text = command("report", saved(kernel("tl.load(descriptor)  <gap>"), status=3)).out
    assert "No access to global memory was counted" in text and "No access to shared memory was counted" in text
    assert "No excess" not in text and "The program exited with status 3" in text
    assert "No access was counted." in command("report", saved(kernel("<gap>")), "-t", "html").out
    assert "No bank conflicts found" in command("report", saved("<read 2/2>")).out


def test_merging_two_versions_of_a_file_says_so(saved, command):
    old, new = saved("a = tl.load(x)  <read 2/2>"), saved("b = tl.load(y)  <read 4/2>")
    assert "has another version of /old/k.py" in command("report", old, new).err
    assert "another version" not in command("report", old, saved("a = tl.load(x)  <read 4/2>")).err


def test_a_share_says_when_it_is_not_of_all_traffic(saved, command):
    assert "100% of the kernel's global traffic" in command("report", saved("<read 8/2>")).out
    for path in saved("<read 8/2> <gap>"), saved("<read 8/2>", filters={"--instrumentation-scope": "k.py:1"}):
        assert "100% of the global traffic that was counted" in command("report", path).out
