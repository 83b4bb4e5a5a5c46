"""What 100 pools cost against 10, and how soon one too many is refused."""

import statistics
import subprocess
import time
from collections.abc import Iterator
from typing import Any

from bench.preview import PREVIEW
from bench.timing import Ratio, median_seconds
from gpufleet import Pool
from gpufleet.core.plan.release import plan_operator
from gpufleet.core.pools.pool import MAX_POOLS
from sandbox.rehearsal import rehearsal, stack_config


def _own_taint(number: int) -> list[str]:
    """The worst case: every pool adds a toleration to every DaemonSet."""
    return [f"team-{number}=true:NoSchedule"]


def _config(count: int) -> dict[str, Any]:
    pools = {
        f"p{number}": {"instance_types": ["g6.xlarge"], "taints": _own_taint(number)}
        for number in range(count)
    }
    return {**stack_config("eks"), "gpufleet:pools": pools}


def _core_seconds(count: int) -> float:
    started = time.perf_counter()
    plan_operator([Pool(f"p{n}", "kubeadm", gpu="L4", taints=_own_taint(n)) for n in range(count)])
    return time.perf_counter() - started


def measure() -> Iterator[Ratio]:
    rounds = [(_core_seconds(100), _core_seconds(10)) for _ in range(15)]
    many, few = map(statistics.median, zip(*rounds, strict=True))
    yield Ratio("deriving and checking alone, 100 pools / 10", many, few, 10)
    with rehearsal("eks") as staged:
        stack, counts = staged.stack, (100, 10, MAX_POOLS, MAX_POOLS + 1)
        for count in counts:
            stack.name = f"n{count}"
            stack.pulumi("stack", "init", stack.name)
            stack.configure(_config(count))
        for name, command in (("plan", ["gpufleet", "plan"]), ("preview", [*PREVIEW, "--stack"])):
            commands = [[*command, "n100"], [*command, "n10"]]
            many, few = median_seconds(commands, stack.rig.env, 3, [stack.folder] * 2)
            yield Ratio(f"{name}, 100 pools / 10", many, few, 10)

        def plan_seconds(count: int, status: int) -> float:
            started, command = time.perf_counter(), ["gpufleet", "plan", f"n{count}"]
            done = subprocess.run(command, cwd=stack.folder, env=stack.rig.env, capture_output=True)
            if done.returncode != status:
                raise RuntimeError(done.stderr.decode())
            return time.perf_counter() - started

        refused, allowed = plan_seconds(MAX_POOLS + 1, 1), plan_seconds(MAX_POOLS, 0)
        yield Ratio(
            f"plan, refusing {MAX_POOLS + 1} pools / serving {MAX_POOLS}", refused, allowed, 1
        )
