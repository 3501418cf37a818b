"""How fast a trace reaches its Parquet file, and in how much memory, beside the speed of the disk under it."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq

PROGRAM = Path(__file__).with_name("long_trace.py")
DISK_BYTES = 1 << 30


def disk_speed(folder):
    data, started = os.urandom(1 << 24), time.time()
    with open(folder / "plain", "wb") as file:
        for _ in range(DISK_BYTES // len(data)):
            file.write(data)
        os.fsync(file.fileno())
    (folder / "plain").unlink()
    return DISK_BYTES / (time.time() - started)


def run_with_peak(command):
    """The most memory that the laneprobe process and the program held together."""
    process, peak = subprocess.Popen(command, stderr=subprocess.PIPE), 0
    while process.poll() is None:
        try:
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            pages = [int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in (process.pid, *children)]
            peak = max(peak, sum(pages) * os.sysconf("SC_PAGESIZE"))
        except OSError:
            pass
        time.sleep(0.02)
    assert process.returncode == 0, process.stderr.read().decode()
    return peak


def measure(engine, cases):
    with tempfile.TemporaryDirectory(dir=".") as name:
        folder = Path(name)
        file, stamp = folder / "trace.parquet", folder / "stamp"
        disk = disk_speed(folder)
        print(f"AddressLogger to Parquet, engine {engine}; the disk writes {disk / 1e6:,.0f} MB/s")
        print(f"{'pattern':<10}{'addresses':>14}{'seconds':>9}{'M/s':>8}{'file MB':>9}{'peak MiB':>10}{'disk M/s':>10}")
        for pattern, addresses in cases:
            flags = ["--engine", engine, "-a", "AddressLogger", "-l", file]
            program = [sys.executable, PROGRAM, str(addresses), pattern, stamp]
            peak = run_with_peak([sys.executable, "-m", "laneprobe", *flags, "--", *program])
            seconds = time.time() - float(stamp.read_text())
            batches = pq.ParquetFile(file).iter_batches(columns=["active_lane_count"])
            assert sum(int(batch[0].to_numpy().sum()) for batch in batches) == addresses
            size = file.stat().st_size
            file.unlink()
            figures = f"{seconds:>9.1f}{addresses / seconds / 1e6:>8.1f}{size / 1e6:>9.0f}{peak >> 20:>10,}"
            print(f"{pattern:<10}{addresses:>14,}{figures}{disk * addresses / size / 1e6:>10,.0f}", flush=True)
