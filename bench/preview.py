"""`pulumi preview` of the `eks` stack, against a hand-written program and against `plan`."""

import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path

from bench.timing import Ratio, median_seconds
from sandbox.rehearsal import rehearsal

PREVIEW = ["pulumi", "preview", "--non-interactive"]

# The program's own process is the one that differs. Counting the engine's would flatter us.
_RECORD_PEAK = """
import atexit, re
def record_peak():
    kib = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
    print(int(kib) / 1024, file=open("peaks", "a"))
atexit.register(record_peak)
"""


def measure() -> Iterator[Ratio]:
    with rehearsal("eks") as staged:
        ours, rig = staged.stack, staged.stack.rig
        theirs = rig.project("by-hand", "eks")
        theirs.configure({"aws:region": ours.config["aws:region"]})
        shutil.copy(Path(__file__).with_name("hand_written.py"), theirs.folder / "__main__.py")
        planned = shutil.copytree(ours.folder, ours.folder.with_name("planned"))
        for stack in (ours, theirs):
            main = stack.folder / "__main__.py"
            main.write_text(_RECORD_PEAK + main.read_text())
        preview, by_hand, plan = median_seconds(
            [PREVIEW, PREVIEW, ["gpufleet", "plan", "eks"]],
            rig.env,
            runs=11,
            folders=[ours.folder, theirs.folder, planned],
        )
        peak, peak_by_hand = (
            statistics.median(map(float, (stack.folder / "peaks").read_text().split()))
            for stack in (ours, theirs)
        )
        provider = "real" if rig.real_provider else "stand-in"
    yield Ratio(f"preview / hand-written, {provider} Kubernetes provider", preview, by_hand, 1.15)
    yield Ratio("preview / hand-written, peak memory", peak, peak_by_hand, 1.15, "MiB")
    yield Ratio("plan / preview", plan, preview, 0.5)
