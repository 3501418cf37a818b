"""The source that is kept around a place. A line with KEEP must be, and one with DROP must not."""

import pytest

from laneprobe.analyzers.sources import REACH, around

PYTHON = '''
secret = 1  # DROP
if True:
    @triton.jit  # KEEP
    def kernel(  # KEEP
        x_ptr,  # KEEP
    ):  # KEEP
        """KEEP
at the margin"""
        for i in range(4):  # KEEP

# KEEP
            pass  # KEEP
            HERE
        a = 1  # KEEP
        b = 1  # KEEP
        c = 1  # KEEP
    other = 1  # DROP
'''
CPP = """
int before() { return 1; }  // DROP
namespace outer {  // DROP
struct Box {  // DROP
  int size;  // DROP
  template <int N>  // KEEP
  __device__ void method(int a,  // KEEP
                         int b)  // KEEP
  {  // KEEP
    if (a) { puts("}}"); }  // KEEP }
    for (;;) {  // KEEP
      HERE;
    }  // KEEP
    a++;  // KEEP
    b++;  // KEEP
  }  // KEEP
  int after;  // DROP
};
}
"""


@pytest.mark.parametrize(("file", "text"), [("k.py", PYTHON), ("k.cu", CPP)])
def test_the_function_is_kept_whole(file, text):
    lines = text.splitlines()
    kept = "\n".join(
        lines[at - 1] for at in around(file, lines, next(at for at, one in enumerate(lines, 1) if "HERE" in one))
    )
    assert kept.count("KEEP") == text.count("KEEP") and "DROP" not in kept


@pytest.mark.parametrize(("file", "header"), [("k.py", "def kernel():"), ("k.cu", "void kernel() {")])
def test_a_huge_function_is_kept_within_a_bound(file, header):
    lines = [header, *["    step();"] * 5000]
    assert 5 <= len(around(file, lines, 2500)) <= 2 * REACH + 1 and not around(file, lines, 6000)
