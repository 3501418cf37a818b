"""The cache: its files, and the folders that laneprobe will not load code from."""

import errno
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import PYTHON, laneprobe

from laneprobe.frontends.hip.environment import runtime_variables
from laneprobe.session.settings import Settings
from laneprobe.toolchain.cache import cached, content_of
from laneprobe.toolchain.compiler import BuildError, built_c

DAMAGE = {
    "empty": lambda path: os.truncate(path, 0),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "open to all": lambda path: path.chmod(0o777),
}


@pytest.fixture
def source(tmp_path):
    (path := tmp_path / "one.c").write_text("int one(void) { return 1; }\n")
    return path


@pytest.fixture
def home(tmp_path, monkeypatch):
    (path := tmp_path / "home").mkdir()
    monkeypatch.setenv("LANEPROBE_CACHE_DIR", str(path))
    return path


def test_each_key_is_made_once_and_leaves_one_file(tmp_path):
    made = iter([b"first", b"second", b"third"])
    wanted = [("a", "s"), ("b", "s"), ("a", "s"), ("a", "hsaco"), ("b", "s")]
    found = [cached(tmp_path, key, suffix, made.__next__) for key, suffix in wanted]
    assert found == [b"first", b"second", b"first", b"third", b"second"]
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".hsaco", ".s", ".s"]


def test_a_folder_that_cannot_be_written_loses_nothing(tmp_path):
    assert cached(tmp_path / "gone", "a", "s", lambda: b"made") == b"made"


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_made_again(damage, home, source):
    cached(home, "key", "cubin", lambda: b"old" * 100)
    whole = built_c(source, home).read_bytes()
    for path in home.iterdir():
        DAMAGE[damage](path)
    assert cached(home, "key", "cubin", lambda: b"new") == b"new"
    library = built_c(source, home)
    assert (library.stat().st_size, library.read_bytes()[:4], library.stat().st_mode & 0o22) == (
        len(whole),
        b"\x7fELF",
        0,
    )


def test_a_damaged_entry_of_tritons_is_a_miss(tmp_path):
    from triton import knobs

    from laneprobe.frontends.triton.compile_cache import CheckedCache

    with knobs.cache.scope():
        knobs.cache.dir = str(tmp_path)
        cache = CheckedCache("key")
    for name in ("k.amdgcn", "__grp__k.json", "k.json.sha256"):
        cache.put_group("k.json", group := {"k.amdgcn": cache.put("s_endpgm", "k.amdgcn")})
        assert cache.get_group("k.json") == group
        DAMAGE["truncated"](tmp_path / "key" / name)
        assert cache.get_group("k.json") is None


def test_a_program_starts_with_a_relative_cache_whose_libraries_were_cut_short(tmp_path):
    loads = "import ctypes; ctypes.CDLL('libamdhip64.so').hipInit; ctypes.CDLL('libroctx64.so.4').roctxMarkA"
    command = "--engine", "emulator", "--", "env", "-C", "/", PYTHON, "-c", loads
    for _ in range(2):
        for path in (libraries := [one for one in tmp_path.rglob("*.so*") if not one.is_symlink()]):
            DAMAGE["truncated"](path)
        done = laneprobe(*command, env={"LANEPROBE_CACHE_DIR": "cache"}, cwd=tmp_path)
        assert done.returncode == 0 and all(line.startswith("laneprobe: ") for line in done.stderr.splitlines()), (
            done.stderr
        )
    assert len(libraries) == 7 and all(map(content_of, libraries))


def no_room(*_):
    raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))


def noexec_in(folder):
    return lambda path: SimpleNamespace(f_flag=os.ST_NOEXEC * Path(path).is_relative_to(folder))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda home, patch: home.chmod(0o1777), "other users can write to"),
        (lambda home, patch: (home / "native").chmod(0o707), "other users can write to"),
        (lambda home, patch: patch.setattr(os, "statvfs", noexec_in(home)), "mounted noexec"),
        (lambda home, patch: patch.setattr(os, "posix_fallocate", no_room), "there is no room in"),
        (lambda home, patch: patch.setenv("LANEPROBE_CACHE_DIR", f"{home}/a:b"), "has a colon"),
    ],
)
def test_a_cache_that_cannot_be_used_gives_way_to_a_private_folder(spoil, cause, home, tmp_path, monkeypatch, capsys):
    def folder():
        return Settings("emulator", "gfx942", str(tmp_path / "run")).cache_folder("native")

    assert (folder(), capsys.readouterr().err) == (home / "native", "")
    spoil(home, monkeypatch)
    assert not folder().is_relative_to(home) and folder().stat().st_mode & 0o77 == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and str(home) in line and "LANEPROBE_CACHE_DIR" in line


def test_the_temporary_cache_goes_even_when_a_signal_ends_the_run(home, tmp_path):
    home.chmod(0o777)
    (temporary := tmp_path / "temporary").mkdir()
    program = "sh", "-c", "echo $LD_AUDIT; kill $$"
    done = laneprobe("--engine", "emulator", "--", *program, env={"TMPDIR": str(temporary)})
    assert done.stdout.startswith(str(temporary)) and done.stderr.count("other users can write") == 1
    assert done.returncode < 0 and not [*temporary.iterdir(), *home.iterdir()]


def test_no_library_is_given_from_a_folder_that_others_can_write(home, source):
    built_c(source, home)
    home.chmod(0o777)
    with pytest.raises(BuildError, match="other users can write to"):
        built_c(source, home)


def test_a_disk_that_fills_is_not_blamed_on_the_compiler(home, tmp_path, monkeypatch):
    compiler = "sh", "-c", "echo 'ld: final link failed: No space left on device' >&2; exit 1"
    monkeypatch.setenv("CC", subprocess.list2cmdline(compiler))
    _, obstacle = runtime_variables(Settings("emulator", "gfx942", str(tmp_path)), is_python=False)
    assert f"there is no room in {home}" in obstacle and "compiler" not in obstacle
