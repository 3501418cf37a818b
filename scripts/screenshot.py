"""Make docs/report.png, the README's picture of the HTML report. It needs Chromium and the `test` extra."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from browser import chromium, follow  # noqa: E402

PROGRAM = ["python", "triton_suite.py", "column_sum"]

with tempfile.TemporaryDirectory() as name, chromium() as browser:
    folder = Path(name).resolve()
    shutil.copy(ROOT / "workloads" / "triton_suite.py", folder)
    flags = ["-a", "MemoryAnalysis", "--engine", "emulator", "-l", "report.html"]
    subprocess.run([sys.executable, "-m", "laneprobe", *flags, "--", *PROGRAM], cwd=folder, check=True)
    page = folder / "report.html"
    page.write_text(page.read_text().replace(f"{folder}/", ""))
    tab = browser.new_page(viewport={"width": 1280, "height": 720})
    tab.goto(page.as_uri())
    follow(tab, "#findings a")
    tab.mouse.move(0, 0)
    tab.screenshot(path=ROOT / "docs" / "report.png")
