"""The mocks' transforms, against the real engine's."""

import json

import pytest

from gpufleet import testing
from sandbox.rehearsal import rehearsal

pytestmark = pytest.mark.sandbox

PROGRAM = """
import pulumi
from gpufleet import EksGpuNodePool

def adding(letter):
    def transform(args):
        if args.type_.endswith(":LaunchTemplate"):
            props = {**args.props, "description": args.props.get("description", "") + letter}
            return pulumi.ResourceTransformResult(props, args.opts)
    return transform

pulumi.runtime.register_resource_transform(adding("s"))
of_parent = pulumi.ResourceOptions(transforms=[adding("p")])
app = pulumi.ComponentResource("a:b:App", "app", None, of_parent)
opts = pulumi.ResourceOptions(parent=app, transforms=[adding("1"), adding("2")])
pool = EksGpuNodePool("gpus", opts, cluster_name="prod", instance_types=["g6.xlarge"], max_size=3)
pulumi.export("transformed", pool.launch_template.description)
pulumi.export("description", pool.description)
"""


def test_transforms_and_the_description_are_the_same_under_the_engine():
    with rehearsal("eks") as staged:
        (staged.stack.folder / "__main__.py").write_text(PROGRAM)
        staged.stack.up()
        state = json.loads(staged.stack.pulumi("stack", "export"))["deployment"]["resources"]
    outputs = {item["type"]: item.get("outputs") for item in state}
    mocked = testing.run(lambda: exec(PROGRAM, {})).outputs
    assert outputs["pulumi:pulumi:Stack"] == mocked
    assert mocked["transformed"] == "12ps"
    assert outputs["gpufleet:index:EksGpuNodePool"]["description"] == mocked["description"]
