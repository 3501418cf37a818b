"""C that the loader calls, with this test in the loader's place. That lets AddressSanitizer check it."""

import ctypes
from ctypes import byref, c_char_p, c_void_p, pointer

from support import ROOT

from laneprobe.toolchain.compiler import load_c

FRONTENDS = ROOT / "src" / "laneprobe" / "frontends"
FIRST_SEARCH, IN_CACHE = 1, 8


class LinkMap(ctypes.Structure):
    _fields_ = (("address", c_void_p), ("name", c_char_p))


def searcher(source, folder, monkeypatch, variable):
    """`la_objsearch` of an LD_AUDIT library, whose builder makes an empty file."""
    monkeypatch.setenv(variable, str(folder))
    monkeypatch.setenv(f"{variable}_BUILDER", "/usr/bin/env\ntouch")
    (folder / source.name).write_text(f'#include "{source}"\n')
    library = load_c(folder / source.name, folder, [f"-I{FRONTENDS / 'native/c'}"])
    library.la_objsearch.restype = c_char_p
    assert library.la_version(1) == 1

    def search(name, asker=b"/app", stage=FIRST_SEARCH):
        found = library.la_objsearch(name.encode(), byref(pointer(LinkMap(None, asker))), stage)
        return None if found is None else found.decode().replace(str(folder), "OURS")

    return search


def test_which_searches_get_the_stand_in(tmp_path, monkeypatch):
    search = searcher(FRONTENDS / "native/c/redirect.c", tmp_path, monkeypatch, "LANEPROBE_STUB_RUNTIME")
    assert search("libamdhip64.so") == "OURS/libamdhip64.so.7"
    assert search("/" + "x" * 5000 + "/libamdhip64.so.6.4.1") == "OURS/libamdhip64.so.6"
    assert search("libamdhip64.so.5") == "OURS/libamdhip64.so.5"
    for name in ("", "/", "libamdhip", "libamdhip64.so.4", "/venv/torch/lib/libamdhip64.so"):
        assert search(name) == name
    assert search("libamdhip64.so", asker=b"/venv/torch/lib/libc10_hip.so") == "libamdhip64.so"
    assert search("libamdhip64.so", stage=IN_CACHE) == "libamdhip64.so"
    sdk = "/venv/_rocm_sdk_core/lib/libamdhip64.so.7"
    found = [search(name) for name in ("laneprobe:before-torch", sdk, "laneprobe:after-torch", sdk)]
    assert found == [None, sdk, None, "OURS/libamdhip64.so.7"]


def test_pythons_packages_get_no_stub_driver(tmp_path, monkeypatch):
    search = searcher(FRONTENDS / "native/c/redirect.c", tmp_path, monkeypatch, "LANEPROBE_STUB_DRIVER")
    assert search("libcuda.so.1") == search("/usr/lib/libcuda.so") == "OURS/libcuda.so.1"
    assert search("libcudart.so.13") == "libcudart.so.13"
    assert search("libcuda.so.1", asker=b"/venv/site-packages/jaxlib/cuda.so") == "libcuda.so.1"
    assert [search(name) for name in ("libc10_cuda.so", "libcuda.so.1")] == ["libc10_cuda.so", "libcuda.so.1"]


def test_which_searches_get_our_roctx(tmp_path, monkeypatch):
    search = searcher(FRONTENDS / "ranges/c/substitute.c", tmp_path, monkeypatch, "LANEPROBE_ROCTX")
    for name in ("libroctx64.so.4", "libroctx64-0123abcd.so", "librocprofiler-sdk-roctx.so.1"):
        assert search(name) == search(f"/opt/rocm/lib/{name}") == f"OURS/{name}"
    for name in ("", "libroctx64", "libroctx64-", "libroctx64-0123abcd", "libroctx64.so" + "4" * 5000):
        assert search(name) == name


def test_the_runtime_and_its_remover_leave_the_preloads(tmp_path, monkeypatch):
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = c_char_p
    monkeypatch.setenv("LD_PRELOAD", "libasan.so.8:/unpreload.so:/theirs.so:/ours.so")
    load_c(FRONTENDS / "native/c/unpreload.c", tmp_path)
    assert getenv(b"LD_PRELOAD") == b"/theirs.so:/ours.so"


def test_tensors_start_on_a_cache_line(tmp_path):
    assert load_c(FRONTENDS / "torch/torch_alignment.c", tmp_path)._ZN3c1021c10_compute_alignmentEm(1) % 128 == 0
