"""The states that each released gpufleet left in the sandbox. `make states` adds missing ones."""

import json
import re
import tempfile
from pathlib import Path

from sandbox import shortcuts
from support import ROOT
from support.released import COMMITS, releases_in
from support.released_stacks import CASES, config_of, deployed

SAVED = [(number, name) for number in COMMITS for name, it in CASES.items() if it.since <= number]
# These say where a resource was declared, by paths on the machine that ran the program.
_POSITIONS = ("sourcePosition", "stackTrace")


def _file(number, name):
    return ROOT / f"tests/states/format-{number}/{name}.json"


def load(number, name):
    """The stack's config, and the output of `pulumi stack export`."""
    saved = json.loads(_file(number, name).read_text())
    return saved["config"], {"deployment": {"resources": saved["resources"]}}


def _save(release, name):
    with deployed(release, name) as staged:
        stack = staged.stack
        exported = json.loads(stack.pulumi("stack", "export"))["deployment"]["resources"]
        # The sandbox's own config names servers and files that exist only while it runs.
        config = stack.config if name == "adopted" else config_of(release, name)
        config |= {key: stack.config[key] for key in stack.config.keys() & {"gpufleet:stage"}}
        if "gpufleet:context" in stack.config:
            config.pop("gpufleet:kubeconfig", None)
            config["gpufleet:context"] = stack.config["gpufleet:context"]
    resources = [{k: v for k, v in it.items() if k not in _POSITIONS} for it in exported]
    lines = ",\n".join(map(json.dumps, resources))
    text = f'{{"config": {json.dumps(config)},\n"resources": [\n{lines}\n]}}\n'
    text = text.replace(str(stack.rig.cluster.folder), "/sandbox")
    # The key is gone with the sandbox, so the ciphertext would only take up room.
    text = re.sub(r'("ciphertext": )"[^"]*"', r'\1""', text)
    _file(release.number, name).parent.mkdir(parents=True, exist_ok=True)
    _file(release.number, name).write_text(text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, shortcuts.taken():
        releases = releases_in(Path(folder))
        for number, name in SAVED:
            if not _file(number, name).exists():
                print(f"Deploying {name} in format {number}", flush=True)
                _save(releases[number], name)
