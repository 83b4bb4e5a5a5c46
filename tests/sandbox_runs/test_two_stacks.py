"""The programs of docs/features/several-stacks.md, deployed as that page says."""

import re

import pytest

from gpufleet.core.kube.objects import CLUSTER_POLICIES
from sandbox.rig import running_rig
from support import ROOT, other_languages
from support.engines import require_new_engine
from support.fleets import needs_real_provider, refused, token_in, write

pytestmark = [pytest.mark.sandbox, needs_real_provider]

PAGE = (ROOT / "docs/features/several-stacks.md").read_text()
TEAM, PLATFORM = re.findall(r"```py\w*\n(.*?)```", PAGE, re.DOTALL)
WITH_THE_TEAM = PLATFORM.replace("acme/", "organization/")
ALONE = re.sub(r"(?m)^vision = .*|, vision\.get_output\(.*?\)", "", PLATFORM)


def test_a_teams_pool_is_refused_until_the_platforms_release_serves_it():
    with running_rig() as rig:
        team, platform = rig.project("vision", "prod"), rig.project("platform", "prod")
        assert "[pool-without-operator]" in write(team, TEAM).pulumi("preview")
        write(platform, ALONE).up()
        assert "may not export" in refused(write(platform, WITH_THE_TEAM), "invalid-setting")
        before = dict(rig.clouds.resources)

        text = refused(team, "pool-left-out")
        assert "team=vision:NoSchedule" in text
        assert "its sharing" in text
        assert rig.clouds.resources == before

        rig.env["GPUFLEET_ACCEPT"] = token_in(text)
        assert "deploy that stack" in team.up()
        del rig.env["GPUFLEET_ACCEPT"]
        platform.pulumi("up", "--yes")

        (policy,) = rig.cluster.api.items(CLUSTER_POLICIES)
        assert "team" in [it["key"] for it in policy["spec"]["daemonsets"]["tolerations"]]
        assert "pool-left-out" not in team.pulumi("preview")
        assert {op for op, _ in team.pending() + platform.pending()} <= {"read"}

        # An update that fails can leave its outputs, while the nodes stay as they were.
        write(team, TEAM.replace('["team=vision:NoSchedule"]', "[]")).up()
        node = next(it for it in rig.clouds.resources if it.startswith("vision-nodes"))
        rig.cluster.kubectl("taint", "node", node, "team=vision:NoSchedule")
        refused(platform, "description-ahead-of-nodes")
        assert rig.decoy.visits == 0


def test_a_lone_gke_pool_is_told_that_nothing_installs_its_driver():
    with running_rig() as rig:
        program = 'gpufleet.GcpSpotGpuPool("l4", cluster_name="c", machine_type="g2-standard-8")'
        printed = write(rig.project("vision", "prod"), program).up()
        assert "runs no operator to provide its driver" in printed


def test_the_pattern_works_in_yaml():
    require_new_engine()
    with running_rig() as rig:
        team = other_languages.use_yaml(rig.project("vision", "prod"))
        platform = rig.project("platform", "prod")
        own = {"base": other_languages.eks_pool(), "gpu": other_languages.release("base")}
        other_languages.write(platform, own).up()

        pools = {"a": other_languages.eks_pool(sharing={"timeSlicing": 8})}
        pools["b"] = other_languages.eks_pool({"dependsOn": ["${a}"]})
        exported = {"pools": ["${a.description}", "${b.description}"]}
        before = dict(rig.clouds.resources)
        text = refused(other_languages.write(team, pools, outputs=exported), "pool-left-out")
        assert rig.clouds.resources == before
        rig.env["GPUFLEET_ACCEPT"] = token_in(text)
        team.up()
        del rig.env["GPUFLEET_ACCEPT"]

        reference = {"name": "organization/vision/prod"}
        own["vision"] = {"type": "pulumi:pulumi:StackReference", "properties": reference}
        own["gpu"]["properties"]["pools"].append('${vision.outputs["pools"]}')
        other_languages.write(platform, own).up()
        assert "pool-left-out" not in team.pulumi("preview")
