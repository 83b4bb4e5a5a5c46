"""Builds either kind of EC2 pool, and reads what it would give its nodes."""

import base64

import gpufleet
from gpufleet import testing

REQUIRED = {
    "EksGpuNodePool": {},
    "KarpenterGpuNodePool": {"node_role": "nodes", "ami_version": "v20260801"},
}
KINDS = [*REQUIRED]
GROUP, KARPENTER = KINDS
EFA = {"efa": True, "instance_types": ["p5.48xlarge"], "subnet_ids": ["subnet-1"]}


def build(kind, name="train", **settings):
    given = {"cluster_name": "prod", "instance_types": ["g6.xlarge"], **REQUIRED[kind]}
    if kind == KARPENTER and settings.get("image") == "bottlerocket":
        given["ami_version"] = "v1.50.0"
    if "ami_id" in settings:
        given.pop("ami_version", None)
    return getattr(gpufleet, kind)(name, **given | settings)


def run(kind, against=None, **settings):
    return testing.run(lambda: build(kind, **settings), against=against)


def launch_settings(result):
    """The launch template, or the spec of the EC2NodeClass."""
    if templates := result.of_type("LaunchTemplate"):
        return templates[0].inputs
    return result.one("EC2NodeClass").inputs["spec"]


def user_data(result):
    text = launch_settings(result).get("userData")
    is_encoded = result.of_type("LaunchTemplate") and text not in (None, testing.SECRET)
    return base64.b64decode(text).decode() if is_encoded else text


def requirements(result):
    spec = result.one("NodePool").inputs["spec"]["template"]["spec"]
    return {item["key"]: item["values"] for item in spec["requirements"]}
