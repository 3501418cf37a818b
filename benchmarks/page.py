"""How long the HTML report of 500 kernels takes to write and to open. It needs Chromium and Playwright."""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from browser import PATH, chromium
from made_profiles import MadeRun

from laneprobe.measurements.pages import PageCounts, Tensor, Touched
from laneprobe.measurements.sites import Block, Frame, Location
from laneprobe.measurements.visits import VisitCounts, Visits

KERNELS, SITES, LINES, PAGES, BLOCKS, REPEATS = 500, 20, 60, 32, 12, 5
INSTRUCTIONS = {"global_load_dword": 4, "global_store_dwordx4": 16, "ds_read_b64": 8, "ds_write_b128": 16}
PAINTED = "new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))"


def record(folder):
    """No two kernels share a line of source or a sample, so the page can leave nothing out."""
    run, rng = MadeRun(folder, ("MemoryAnalysis", "Heatmap", "BasicBlockAnalysis")), random.Random(0)
    tensor = Tensor("x_ptr", 1 << 40, PAGES << 20)
    for number in range(KERNELS):
        source = folder / f"kernel_{number}.py"
        body = (f"    value_{at} = tl.load(x_ptr + rows * {number} + columns + {at})\n" for at in range(LINES))
        source.write_text(f"def kernel_{number}(x_ptr):\n" + "".join(body))
        accesses = []
        for instruction, width in rng.choices(list(INSTRUCTIONS.items()), k=SITES):
            start, stride = rng.randrange(256) * 128 + tensor.start * (instruction[0] == "g"), rng.choice([1, 1, 2, 32])
            accesses.append((instruction, [start + lane * stride * width for lane in range(64)]))
        cells = {((1 << 20) + page, 0): [rng.randrange(1 << 18), 0, 0] * 2 for page in range(PAGES)}
        pages = PageCounts(1 << 20, [tensor], [Touched(1, 0, 1)], cells)
        blocks = {at: Block((Location((Frame(str(source), 2 + at, 1),)),)) for at in range(BLOCKS)}
        visits = VisitCounts(dict.fromkeys(blocks, Visits(4, 256, 4, 1, 1, {1: 4})), {})
        kernel = run.kernel(f"kernel_{number}", BLOCK="256", num_warps="4")
        run.launch(kernel, accesses, source, 2, tensor, blocks, pages=pages, visits=visits)
    return run.finish()


def timed(action, *arguments, **options):
    start = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - start


def visit(browser, page):
    """The seconds of each step until it is painted, in a new tab with nothing cached."""
    tab = browser.new_page()
    click = "(selector) => document.querySelector(selector).click()"
    steps = {
        "open": lambda: tab.goto(page.as_uri()),
        "list all kernels": lambda: tab.evaluate(click, "#kernels .more"),
        "sort them": lambda: tab.evaluate(click, "#kernels th button"),
        "show one": lambda: tab.evaluate(click, "#kernels td a"),
    }
    seconds = {name: timed(step) + timed(tab.evaluate, PAINTED) for name, step in steps.items()}
    assert tab.locator(".picture").count()
    tab.close()
    return seconds


if not (PATH and find_spec("playwright")):
    print("The html benchmark needs Chromium and Playwright, which scripts/test installs")
    sys.exit()
with tempfile.TemporaryDirectory() as name, chromium() as browser:
    profile, page = record(Path(name)), Path(name) / "report.html"
    command = [sys.executable, "-m", "laneprobe", "report", profile, "-l", page]
    writing = timed(subprocess.run, command, check=True)
    visits = [visit(browser, page) for _ in range(REPEATS)]
    size = page.stat().st_size / (1 << 20)
    print(f"The page of {KERNELS} kernels with {SITES} sites each, {size:.1f} MiB, in Chromium {browser.version}")
    print(f"{'write':<17}{writing:6.2f} s")
    for step in visits[0]:
        seconds = [one[step] for one in visits]
        print(f"{step:<17}{statistics.median(seconds):6.2f} s, the median of {REPEATS}; at most {max(seconds):.2f}")
