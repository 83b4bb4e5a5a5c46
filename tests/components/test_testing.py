import contextvars

import pulumi
import pytest

from gpufleet import EksGpuNodePool, testing


def program():
    config = pulumi.Config()
    pool = EksGpuNodePool(
        "a", cluster_name=config.require("cluster"), **config.require_object("pool")
    )
    pulumi.export("selector", pool.node_selector)
    pulumi.export("token", pulumi.Output.secret("hunter2"))
    return pool


CONFIG = {"cluster": "prod", "pool": {"instance_types": ["g5.xlarge"]}}


def test_runs_are_independent_and_see_config_and_exports():
    first, second = (testing.run(program, config=CONFIG) for _ in range(2))
    assert first.resources == second.resources
    assert first.outputs == {"selector": {"gpufleet.io/pool": "a"}, "token": testing.SECRET}
    assert first.one("NodeGroup").parent == "a"


def test_one_says_what_it_found_instead():
    with pytest.raises(LookupError, match="a-cni-policy"):
        testing.run(program, config=CONFIG).one("RolePolicyAttachment")


def test_a_refusal_can_be_read_as_findings():
    config = {**CONFIG, "pool": {"instance_types": ["t3.micro"]}}
    result = testing.run(program, config=config, raise_on_refusal=False)
    assert [finding.key for finding in result.errors] == ["instance_types"]


def test_the_mocks_work_with_pulumis_own_test_decorator():
    seen = []

    @pulumi.runtime.test
    def plain_pulumi_test():
        pool = EksGpuNodePool("a", cluster_name="prod", instance_types=["g5.xlarge"])
        return pool.node_group.ami_type.apply(seen.append)

    def in_own_context():
        pulumi.runtime.set_mocks(testing.Mocks())
        plain_pulumi_test()

    contextvars.Context().run(in_own_context)
    assert seen == ["AL2023_x86_64_NVIDIA"]
