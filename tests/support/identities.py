"""What Pulumi knows each resource by. `make snapshot` adds to the record, and drops nothing."""

import json
import pkgutil
import runpy
from functools import partial
from importlib import import_module

from pulumi import dynamic

import gpufleet
from gpufleet import testing
from gpufleet.core.inputs.project import Project
from support import ROOT, STACKS

SNAPSHOT = ROOT / "tests/cases/identities.json"
LOGIN = {"registry": "mirror.test", "registry_login": {"username": "u", "password": "p"}}
# Config that makes a stack declare what its own file leaves out.
VARIANTS = {
    "eks": {"gpufleet:autoscaler": {"pools": ["burst", "base"], **LOGIN}},
    "eks-mixed": {"gpufleet:operator": {"cuda_check": True, **LOGIN}},
    "eks-shared": {
        "gpufleet:quotas": {"teams": {"ml": {"gpus": {}, "default_queue": True}}},
    },
    "existing": {"gpufleet:operator": {"existing_namespace": True}},
    "openshift-migration": {"gpufleet:stage": "prepare"},
}


def run_stack(stack, config, **options):
    if path := config.get("gpufleet:manifest_file"):
        config["gpufleet:manifest_file"] = str(ROOT / path)
    main = partial(runpy.run_path, str(ROOT / "__main__.py"))
    return testing.run(main, config=config, project="gpufleet", stack=stack, **options)


def _run(stack, more):
    return run_stack(stack, Project.find(ROOT).config(stack)[0] | more)


def programs():
    plain = {stack: partial(_run, stack, {}) for stack in STACKS}
    return plain | {f"{s}, varied": partial(_run, s, more) for s, more in VARIANTS.items()}


def _type_paths(resource, result, with_aliases):
    """A URN holds the types of a resource's ancestors, but not their names."""
    parents = [r for r in result.resources if r.name == resource.parent and not r.custom]
    above = [f"{path}$" for r in parents[:1] for path, _ in _type_paths(r, result, with_aliases)]
    for alias in [{}, *(resource.aliases if with_aliases else ())]:
        prefixes = above or [""]
        if alias.get("noParent"):
            prefixes = [""]
        elif urn := alias.get("parentUrn"):
            prefixes = [f"{urn.split('::')[2]}$"]
        for prefix in prefixes:
            yield prefix + alias.get("type", resource.type), alias.get("name", resource.name)


def identities_of(result, with_aliases=False):
    paths = (pair for r in result.resources for pair in _type_paths(r, result, with_aliases))
    return sorted(f"{path}::{name}" for path, name in paths)


def lost(recorded, result):
    return sorted(set(recorded) - set(identities_of(result, with_aliases=True)))


def _providers():
    names = (module.name for module in pkgutil.walk_packages(gpufleet.__path__, "gpufleet."))
    # A base class shows as one only once its subclasses have been imported.
    modules = [import_module(name) for name in names if not name.endswith("__main__")]
    for module in modules:
        for name, item in vars(module).items():
            is_provider = isinstance(item, type) and issubclass(item, dynamic.ResourceProvider)
            if is_provider and not item.__subclasses__():
                yield f"{item.__module__}.{name}"


if __name__ == "__main__":
    record = json.loads(SNAPSHOT.read_text())
    record["providers"] = sorted({*record["providers"], *_providers()})
    for name, run in programs().items():
        record["stacks"][name] = sorted({*record["stacks"].get(name, []), *identities_of(run())})
    SNAPSHOT.write_text(json.dumps(record, indent=1, sort_keys=True) + "\n")
