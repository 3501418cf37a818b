"""`laneprobe demo`: the main job, on a bundled kernel and its fix."""

import tempfile
from argparse import Namespace
from pathlib import Path

from laneprobe.analyzers import MEMORY_ANALYSIS
from laneprobe.cli.engine import emulated_target
from laneprobe.cli.output import Output
from laneprobe.demo import story
from laneprobe.frontends.settings import Settings


def execute(options: Namespace) -> int:
    output, target = Output(options), emulated_target(options.target)
    run = {
        "command": ["laneprobe", "demo"],
        "exit_status": 0,
        "analyzers": [MEMORY_ANALYSIS],
        "engine": "emulator",
        "architecture": target,
        "filters": {},
    }
    with tempfile.TemporaryDirectory(prefix="laneprobe-") as folder:
        story.launch_both(Settings("emulator", target, folder, (MEMORY_ANALYSIS,), verbose=options.verbose))
        with output.merged(Path(folder), run) as profile:
            if output.is_text_on_console:
                print(story.opening(target))
            output.report(profile)
            if output.is_text_on_console:
                print(story.ending(profile))
    return 0
