"""Random edits to a deployed stack: whatever is disturbed was named by the preview."""

import copy
import os
import random
import re

import pytest

from gpufleet.core.values import lookup
from sandbox.processes import output_of
from sandbox.provisioners import karpenter
from sandbox.tools import SandboxError
from support.fleets import alive, impact_lines, project, write

pytestmark = pytest.mark.sandbox

SEEDS = [int(seed) for seed in os.environ.get("GPUFLEET_SEEDS", "1 2").split()]
UPDATES = 6
POLICY = "/apis/nvidia.com/v1/clusterpolicies/cluster-policy"
SEVERITY = ["restart", "evict", "roll", "replace", "delete"]
PROGRAM = """
fleet = {fleet!r}
team = pulumi.ComponentResource("my:index:Team", "team")
aws = {{"cluster_name": "prod", "instance_types": ["g6.xlarge", "g6.2xlarge"]}}
kinds = {{
    "eks": lambda n, opts, **s: gpufleet.EksGpuNodePool(n, opts, **aws | s),
    "karpenter": lambda n, opts, **s: gpufleet.KarpenterGpuNodePool(
        n, opts, node_role="r", ami_version="v20260801", **aws | s
    ),
    "described": lambda n, opts, **s: Pool(n, "eks-ubuntu", gpu="L4", **s),
}}
pools = [
    kinds[p["kind"]](name, Opts(parent=team if p.get("moved") else None), **p["settings"])
    for name, p in fleet["pools"].items()
]
if fleet["namesake"] is not None:
    far = Opts(parent=pulumi.ComponentResource("my:index:Far", "far"))
    kinds["eks"]("fixed", far, cluster_name="far", tags={{"far": "yes"}}, **fleet["namesake"])
if late := fleet["late"]:
    import pulumi_aws
    source = pulumi_aws.iam.Role(late["source"], assume_role_policy="{{}}")
    repository = source.id.apply(lambda _: late["repository"])
    values = fleet["release"].setdefault("values", {{}})
    values["driver"] = {{**values.get("driver", {{}}), "repository": repository}}
login = fleet["release"].pop("login", None)
opts = Opts(provider=k8s.Provider("mine", context="sandbox")) if login == "provider" else None
context = "sandbox" if login == "context" else None
GpuOperatorRelease(fleet["name"], opts, pools=pools, context=context, **fleet["release"])
"""
START = {
    "name": "gpu",
    "release": {},
    "namesake": {},
    "late": None,
    "pools": {
        "fixed": {"kind": "eks", "settings": {}},
        "spot": {"kind": "eks", "settings": {"spot": True}},
        "burst": {"kind": "karpenter", "settings": {}},
        "own": {"kind": "described", "settings": {"node_selector": {"own": "1"}}},
    },
}
COMMON = {
    "labels": [{}, {"team": "ml"}],
    "taints": [[], ["team=ml:NoSchedule"], ["team=ml:NoExecute"]],
    "upcoming_taints": [[], ["team=ml:NoExecute"]],
    "sharing": [None, 4],
}
SETTINGS = {
    "eks": COMMON
    | {
        "tags": [{}, {"team": "ml"}],
        "disk_size_gib": [200, 300],
        "instance_types": [["g6.2xlarge", "g6.xlarge"], ["g6.xlarge"]],
        "spot": [False, True],
        "subnet_ids": [None, ["subnet-9"]],
        "max_size": [4, 9],
    },
    "karpenter": COMMON | {"gpu_limit": [8, 16]},
    "described": COMMON | {"driver_version": [None, "580.173.02"]},
}
RELEASE = {
    "existing_namespace": [False, True],
    "login": [None, "context", "provider"],
    "values": [{}, {"dcgm": {"enabled": True}}, {"driver": {"kernelModuleType": "open"}}],
}


EDITS = {"pool": 9, "release": 4, "rename": 2, "move": 1, "remove": 1, "cluster": 2, "name": 1}
EDITS |= {"namesake": 3, "unknown": 3}


def edit(fleet, chance, clouds):
    name = chance.choice(sorted(fleet["pools"]))
    pool, fresh = fleet["pools"][name], f"p{chance.randrange(1000)}"
    match chance.choices([*EDITS], [*EDITS.values()])[0]:
        case "pool":
            key = chance.choice(sorted(SETTINGS[pool["kind"]]))
            pool["settings"][key] = chance.choice(SETTINGS[pool["kind"]][key])
        case "release":
            key = chance.choice(sorted(RELEASE))
            fleet["release"][key] = chance.choice(RELEASE[key])
        case "rename":
            fleet["pools"][fresh] = fleet["pools"].pop(name)
        case "move":
            pool["moved"] = not pool.get("moved")
        case "remove" if sum(it["kind"] != "described" for it in fleet["pools"].values()) > 1:
            del fleet["pools"][name]
        case "cluster":
            clouds.authority += b"\n"
            clouds.subnets = [f"subnet-{fresh}"]
        case "name":
            fleet["name"] = fresh
        case "namesake":
            fleet["namesake"] = chance.choice([None, {}, {"disk_size_gib": 300}])
        case "unknown":
            repository = chance.choice(["nvcr.io/nvidia", "mirror.test/nvidia"])
            fleet["late"] = {"source": fresh, "repository": repository}


def upgrade_with_helm(stack, chance):
    upgrade = ["helm", "upgrade", "gpu-operator", stack.rig.env["GPUFLEET_CHART"], "--no-hooks"]
    upgrade += ["--namespace=gpu-operator", "--reuse-values", "--server-side=false"]
    output_of([*upgrade, f"--set=hostPaths.rootFS=/r{chance.randrange(99)}"], stack.rig.cluster.env)


def replacement(deployed, fleet, chance):
    """Returns `--replace` for the node group or driver of a pool that is otherwise unchanged."""
    children = {"eks": "{}-nodes", "described": "gpu-nvidiadriver-{}"}
    same = [name for name, it in deployed["pools"].items() if fleet["pools"].get(name) == it]
    named = [children[k].format(n) for n in same if (k := fleet["pools"][n]["kind"]) in children]
    return [f"--replace=**::{chance.choice(named)}"] if named else []


def running(stack, fleet):
    """For each pool, what must stay the same unless the preview names an effect at least so bad."""
    rig, objects, found = stack.rig, alive(stack.rig.cluster), {}
    drivers = rig.cluster.api.items("/apis/nvidia.com/v1alpha1/nvidiadrivers")
    groups = [r for r in rig.clouds.resources.values() if "nodeGroupName" in r]
    for group in [it for it in groups if it["clusterName"] == "far"]:
        found["fixed in far"] = {"replace": group["id"], "roll": group["launchTemplate"]}
        groups.remove(group)
    root = lookup(rig.cluster.api.get(POLICY), "spec.hostPaths.rootFS")
    for name, pool in fleet["pools"].items():
        if pool["kind"] == "eks":
            (group,) = (it for it in groups if it["labels"]["gpufleet.io/pool"] == name)
            evicting = any(taint["effect"] == "NO_EXECUTE" for taint in group["taints"])
            found[name] = {"replace": group["id"], "roll": group["launchTemplate"]}
            found[name]["tainted"] = evicting
        elif pool["kind"] == "karpenter":
            found[name] = {"replace": objects[f"NodePool/{name}"]}
        else:
            (driver,) = drivers
            spec = driver["spec"]
            identity = (driver["metadata"]["uid"], spec["version"], spec.get("kernelModuleType"))
            found[name] = {"evict": (*identity, spec["repository"], root)}
    return found


def drops_a_taint(old, new):
    """The operands then stop tolerating it, which the sandbox's nodes cannot show."""
    kept = [*new["settings"].get("taints", ()), *new["settings"].get("upcoming_taints", ())]
    dropped = [taint for taint in old["settings"].get("taints", ()) if taint not in kept]
    lasting = {"karpenter": ("NoExecute", "NoSchedule"), "eks": "NoExecute", "described": ()}
    return any(taint.endswith(lasting[old["kind"]]) for taint in dropped)


def worst_seen(before, after):
    if after is None:
        return "delete"
    seen = [effect for effect in SEVERITY if before.get(effect) != after.get(effect)]
    if after.get("tainted") and not before["tainted"]:
        seen.insert(0, "evict")
    return seen[-1] if seen else None


@pytest.mark.parametrize("seed", SEEDS)
def test_the_operator_survives_and_each_pool_survives_or_is_named(seed):
    chance, deployed, applied = random.Random(seed), START, 0
    with project() as stack, karpenter(stack.rig.cluster):
        cluster = stack.rig.cluster
        write(stack, PROGRAM.format(fleet=deployed)).up()
        operator = {k: v for k, v in alive(cluster).items() if k.endswith(("operator", "policy"))}
        for _ in range(UPDATES):
            if chance.random() < 0.3:
                upgrade_with_helm(stack, chance)
            fleet, before = copy.deepcopy(deployed), running(stack, deployed)
            for _ in range(chance.randint(1, 3)):
                edit(fleet, chance, stack.rig.clouds)
            options = replacement(deployed, fleet, chance) if chance.random() < 0.4 else []
            try:
                printed = write(stack, PROGRAM.format(fleet=fleet)).pulumi("up", "--yes", *options)
            except SandboxError as failure:
                # Only our own refusal may stop it, and that comes in the preview.
                assert "is refused" in str(failure) and "Updating (" not in str(failure), failure
                continue
            named = impact_lines(printed.partition("Updating (")[0])
            lines = {re.sub(" in (?!far$).*", "", name): line for name, line in named.items()}
            if "fixed" in lines.keys() - {*deployed["pools"], *fleet["pools"]}:
                lines["fixed in far"] = lines.pop("fixed")  # It has no namesake any more.
            after = running(stack, fleet)
            # A described pool is known by its nodes, whatever its name.
            renamed = {
                n: after[m]
                for n in before
                for m in after
                if "evict" in before[n] and "evict" in after[m]
            }
            for name in before:
                seen = worst_seen(before[name], after.get(name) or renamed.get(name))
                if not seen and name in fleet["pools"]:
                    is_dropped = drops_a_taint(deployed["pools"][name], fleet["pools"][name])
                    seen = "evict" if is_dropped else None
                line = lines.get(name) or next(
                    (lines.get(m, "") for m in after if after[m] is renamed.get(name)), ""
                )
                said = line.removeprefix("may ").split()[0].removesuffix("s") if line else None
                is_caution = seen is None and (said == "restart" or line.startswith("may "))
                assert said == seen or is_caution, f"{name}: {deployed}\n{fleet}\n{printed}"
            assert alive(cluster).items() >= operator.items()
            deployed, applied = fleet, applied + 1
    assert applied
