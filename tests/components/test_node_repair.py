"""The node monitoring agent that a release installs, and the verdict on someone else's."""

import json

import jsonschema
import pulumi
import pulumi_aws as aws
import pytest

from gpufleet import DevicePluginRelease, GpuOperatorRelease, Pool, testing
from gpufleet.core.kube.affinity import selects
from gpufleet.core.kube.taints import untolerated
from gpufleet.eks.agent import Agent, read_agent, shortfall
from sandbox.stand_in.monitoring_agent import daemonsets
from support import assert_refused
from support.ec2_pools import GROUP, KARPENTER, build

ON = {"node_repair": True}
EVERY_TAINT = {"tolerations": [{"operator": "Exists"}]}
TYPE = "node.kubernetes.io/instance-type"


def run(*pools, kind=GROUP, release=GpuOperatorRelease, against=None, **settings):
    def program():
        built = [build(kind, f"p{number}", **it) for number, it in enumerate(pools)]
        release("gpu", pools=built, **settings)

    return testing.run(program, against=against)


def values_of(result):
    return json.loads(result.one("Addon").inputs["configurationValues"])


def agent_with(configuration):
    return Agent(*(it["spec"]["template"]["spec"] for it in daemonsets(configuration)))


@pytest.mark.parametrize("release", [GpuOperatorRelease, DevicePluginRelease])
def test_one_add_on_tolerates_the_taints_of_all_the_pools(release):
    pools = ON, ON | {"taints": ["a=b:NoExecute"]}, {"taints": ["c:NoSchedule"]}
    result = run(*pools, release=release)
    addon = result.one("Addon")
    assert addon.inputs["addonName"] == "eks-node-monitoring-agent"
    assert addon.inputs["clusterName"] == "prod"
    assert not any(key.startswith("resolveConflicts") for key in addon.inputs)
    tolerations = values_of(result)["dcgmAgent"]["tolerations"]
    assert untolerated((it for pool in result.pools for it in pool.taints), tolerations) == []


def test_a_later_pool_or_taint_does_not_restart_dcgm_server():
    assert values_of(run(ON)) == values_of(run(ON | {"taints": ["a:NoSchedule"]}, ON))


@pytest.mark.parametrize(
    ("kind", "pool", "settings", "is_installed"),
    [
        (GROUP, {}, {}, False),
        (GROUP, {"node_repair": False}, {}, False),
        (GROUP, ON, {"monitoring_agent": False}, False),
        (GROUP, {}, {"monitoring_agent": True}, True),
        (KARPENTER, {}, {}, False),
        (KARPENTER, {}, {"monitoring_agent": True}, True),
    ],
)
def test_who_gets_the_add_on(kind, pool, settings, is_installed):
    assert bool(run(pool, kind=kind, **settings).of_type("Addon")) == is_installed


def test_the_add_on_needs_a_pool_that_names_the_cluster():
    def program():
        pools = [Pool("gpus", "eks-al2023")]
        GpuOperatorRelease("gpu", pools=pools, context="c", monitoring_agent=True)

    assert_refused(program, "monitoring_agent", "EksGpuNodePool")


def test_the_add_on_goes_through_the_pools_provider():
    def program():
        opts = pulumi.ResourceOptions(providers=[aws.Provider("theirs")])
        GpuOperatorRelease("gpu", pools=[build(GROUP, opts=opts, **ON)])

    assert testing.run(program).one("Addon").provider == "theirs"


def test_the_add_on_follows_repair_as_it_is_turned_on_and_off():
    on = run(ON, against=run({}))
    assert on.of_type("Addon")
    assert run({}, against=on).of_type("Addon"), "EKS keeps repair on when the setting is removed."
    assert not run({"node_repair": False}, against=on).of_type("Addon")


def test_repair_that_was_released_without_an_agent_gets_none_until_it_is_asked_for():
    released = run(ON, monitoring_agent=False)
    for outputs in released.components.values():
        outputs["record"].pop("repairs_without_agent", None)
    upgraded = run(ON, against=released)
    assert not (upgraded.of_type("Addon") or run(ON, against=upgraded).of_type("Addon"))
    asked = run(ON, against=upgraded, monitoring_agent=True)
    assert run(ON, against=asked).of_type("Addon")


UNLISTED = [
    {"instance_types": ["g7.metal"], "max_size": 1, "image_driver_branch": 595},
    {"instance_types": ["g9.xlarge"], "gpu": "L4"},
]


@pytest.mark.parametrize("pool", UNLISTED)
def test_a_type_that_the_add_on_does_not_list_is_added_to_its_affinity(pool):
    result = run(ON | pool)
    agent = agent_with(values_of(result))
    assert shortfall(agent, result.pools[0]) is None
    assert selects(agent.server, {TYPE: "g4dn.xlarge"}), "Other people's GPU nodes keep theirs."
    assert not selects(agent.server, {TYPE: "m5.large"})


@pytest.mark.parametrize("pool", [{}, *UNLISTED])
def test_the_add_ons_schema_takes_the_values(upstream, pool):
    schema = upstream / "eks-node-monitoring-agent/configuration.schema.json"
    jsonschema.validate(values_of(run(ON | pool)), json.loads(schema.read_text()))


@pytest.mark.parametrize(
    ("configuration", "types", "said"),
    [
        ({}, ["g6.xlarge"], "does not tolerate nvidia.com/gpu=present:NoSchedule"),
        ({}, [], "does not tolerate"),
        ({"dcgmAgent": EVERY_TAINT}, ["g6.xlarge"], None),
        ({"dcgmAgent": EVERY_TAINT}, [], None),
        ({"dcgmAgent": EVERY_TAINT}, ["g6.xlarge", "g7.metal"], "off g7.metal nodes"),
        ({"dcgmAgent": EVERY_TAINT}, ["p5"], "off p5.4xlarge nodes"),
        ({"dcgmAgent": EVERY_TAINT | {"nodeSelector": {"gpufleet.io/pool": "b"}}}, [], "off GPU"),
        # In these cases nothing looks for dcgm-server on the pool's nodes.
        ({}, ["g5g.xlarge"], None),
        ({"nodeAgent": {"tolerations": []}}, ["g6.xlarge"], None),
    ],
)
def test_someone_elses_agent_is_judged_by_where_its_pods_run(configuration, types, said):
    pool = Pool(
        "a", "eks-al2023", machine_types=types, taints=["nvidia.com/gpu=present:NoSchedule"]
    )
    found = shortfall(agent_with(configuration), pool)
    assert said in found[0] if said else found is None


class Cluster:
    def __init__(self, objects, config=None):
        self.objects, self.config = objects, config

    def items(self, _path, **query):
        key, value = query["labelSelector"].split("=")
        return (it for it in self.objects if it["metadata"]["labels"].get(key) == value)

    def get(self, _path):
        return {"data": {"config.yaml": self.config}}


@pytest.mark.parametrize(
    ("config", "is_refused"),
    [("monitors: {nvidia: {enabled: false}}", False), ("monitors: {}", True), ("{", True)],
)
def test_an_agent_that_does_not_watch_gpus_needs_no_dcgm_server(config, is_refused):
    volumes = [{"configMap": {"name": "eks-node-monitoring-agent-monitor-config"}}]
    agent, _ = daemonsets({"nodeAgent": {"volumes": volumes}})
    found = shortfall(read_agent(Cluster([agent], config)), Pool("a", "eks-al2023"))
    assert bool(found) == is_refused
    assert read_agent(Cluster([])) is None
