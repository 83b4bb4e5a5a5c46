"""`gpufleet check` against `helm template`, on the same values."""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.timing import Command, Ratio, median_seconds
from gpufleet import Pool
from gpufleet.core import yaml_text
from gpufleet.core.plan.release import plan_operator
from sandbox import tools


def measure() -> Iterator[Ratio]:
    if not (chart := os.environ.get("GPUFLEET_CHART")):
        print("check: skipped, as GPUFLEET_CHART does not name a copy of NVIDIA's chart")
        return
    pool = Pool("a", "gke-ubuntu", taints=["spot=true:NoSchedule"])
    with tempfile.TemporaryDirectory() as folder:
        derived = Path(folder) / "values.yaml"
        derived.write_text(yaml_text.dump(plan_operator([pool]).values))
        inputs = {
            "a pool's values": [derived],
            "all the chart's": [Path(chart, "values.yaml"), derived],
        }
        for name, files in inputs.items():
            ours: Command = [
                Path(sys.executable).with_name("gpufleet"),
                "check",
                *files,
                "--platform=gke-ubuntu",
            ]
            helm: Command = [
                tools.installed() / "bin/helm",
                "template",
                chart,
                *(f"--values={f}" for f in files),
            ]
            check, template = median_seconds([ours, helm], {"HOME": folder}, runs=15)
            yield Ratio(f"check / helm template, {name}", check, template, 1.3)
