"""A bad and a good example for each rule. The rule's page shows them, and the tests run them.

Each YAML file in this folder maps a rule's name to its `bad` and `good` examples, whose keys are
the fields of `Example`. A key written beside `bad` and `good` applies to both of them. A `note`
there is printed above the examples.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import yaml

FOLDER = Path(__file__).parent
HEALTHY_CLUSTER = FOLDER / "clusters" / "healthy.yaml"


@dataclass(frozen=True)
class Example:
    """Has exactly one of `check`, `python`, `cluster` and `story`, which decides how it is run."""

    check: str = ""
    """The options of `gpufleet check`."""
    values: str = ""
    """The text of values.yaml, which `gpufleet check` reads."""
    earlier_files: Mapping[str, str] = field(default_factory=dict)
    """The names and texts of the files that `gpufleet check` reads before values.yaml."""
    python: str = ""
    """A Pulumi program, without its imports from gpufleet."""
    deployed: str = ""
    """The program that was deployed before `python`."""
    story: str = ""
    """What happens, for a rule that needs a real engine or cluster. A sandbox test plays it."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Environment variables that are set while the example runs."""
    cluster: str = ""
    """YAML that is merged into the healthy cluster for `doctor`. `"{}"` changes nothing."""
    forbidden: str = ""
    """A resource, such as `events`, that `doctor` has no permission to list."""

    def __post_init__(self) -> None:
        if sum(map(bool, [self.check, self.python, self.cluster, self.story])) != 1:
            raise ValueError(f"Give exactly one of check, python, cluster and story: {self}")

    @property
    def files(self) -> dict[str, str]:
        return {**self.earlier_files, "values.yaml": self.values}

    @property
    def command(self) -> str:
        return f"gpufleet check {' '.join(self.files)} {self.check}"


class Pair(NamedTuple):
    note: str
    bad: Example
    good: Example


def load() -> dict[str, Pair]:
    """The examples, by the name of their rule."""
    pairs = {}
    for path in sorted(FOLDER.glob("*.yaml")):
        for rule, shared in yaml.safe_load(path.read_text()).items():
            if rule in pairs:
                raise ValueError(f"{path.name} repeats {rule}, which another file has.")
            note, bad, good = shared.pop("note", ""), shared.pop("bad"), shared.pop("good")
            pairs[rule] = Pair(note, Example(**shared | bad), Example(**shared | good))
    return pairs
