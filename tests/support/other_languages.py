"""YAML and TypeScript programs in the sandbox."""

import json
import os
import re
import shlex
import sys
from contextlib import contextmanager
from pathlib import Path

import yaml

from sandbox import shortcuts
from sandbox.rig import running_rig
from support import ROOT
from support.engines import NEW, require_new_engine, use_engine

LAUNCHER = Path(sys.executable).with_name("pulumi-resource-gpufleet")


def documented(language):
    """The first example of that language in the manual."""
    page = (ROOT / "docs/features/languages.md").read_text()
    return re.search(f"```{language}\n(.*?)```", page, re.DOTALL)[1]


def hide_our_python(rig):
    """As for users, the `python3` on the PATH has neither gpufleet nor Pulumi's SDK."""
    folders = rig.env["PATH"].split(os.pathsep)
    rig.env["PATH"] = os.pathsep.join(it for it in folders if it != str(LAUNCHER.parent))


def use_launcher(rig):
    """Puts the plugin on the PATH, which is quicker than `pulumi package add`."""
    hide_our_python(rig)
    script = rig.cluster.folder / "bin" / LAUNCHER.name
    command = shlex.join([str(shortcuts.python()), str(LAUNCHER)])
    script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    script.chmod(0o700)


def use_yaml(stack, *, has_launcher=True):
    """Turns a stack of the sandbox into an empty YAML project."""
    use_engine(stack.rig, NEW)
    (use_launcher if has_launcher else hide_our_python)(stack.rig)
    return write(stack, {})


@contextmanager
def yaml_project(**options):
    require_new_engine()
    with running_rig() as rig:
        yield use_yaml(rig.project("fleet", "prod"), **options)


def write(stack, resources, **sections):
    file = stack.folder / "Pulumi.yaml"
    kept = {k: v for k, v in yaml.safe_load(file.read_text()).items() if k in ("name", "packages")}
    program = {**kept, "runtime": "yaml", "resources": resources, **sections}
    file.write_text(yaml.safe_dump(json.loads(json.dumps(program))))  # Pulumi takes no anchors.
    return stack


def component(kind, options=None, **properties):
    return {"type": f"gpufleet:{kind}", "properties": properties, "options": options or {}}


def eks_pool(options=None, **properties):
    usual = {"clusterName": "prod", "instanceTypes": ["g6.xlarge"]}
    return component("EksGpuNodePool", options, **usual | properties)


def release(*pools, options=None, **properties):
    """:param pools: The names of pool components, or bare pools."""
    members = [f"${{{it}.description}}" if isinstance(it, str) else it for it in pools]
    return component("GpuOperatorRelease", options, pools=members, **properties)
