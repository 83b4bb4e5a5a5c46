"""Times two commands against each other."""

import statistics
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

Command = Sequence[str | Path]


class Ratio(NamedTuple):
    what: str
    ours: float
    theirs: float
    target: float

    def __str__(self) -> str:
        ratio = self.ours / self.theirs
        verdict = "met" if ratio <= self.target else "MISSED"
        seconds = f"{self.ours:.3f} s / {self.theirs:.3f} s"
        return f"{self.what}: {seconds} = {ratio:.2f} (at most {self.target}: {verdict})"


def median_seconds(commands: Sequence[Command], env: Mapping[str, str], runs: int) -> list[float]:
    """The commands take turns, after one unmeasured round."""

    def seconds(command: Command) -> float:
        started = time.perf_counter()
        subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - started

    rounds = [[seconds(command) for command in commands] for _ in range(runs + 1)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]
