"""A Karpenter pool in clusters that the common tools have made."""

import pytest

from sandbox.stand_in.eks_clusters import NODES, PRIMARY, EksCluster, terraform_aws_eks
from support.ec2_pools import KARPENTER
from support.eks_clusters import preview
from support.fake_cluster import rules

pytestmark = pytest.mark.usefixtures("served_elsewhere")


@pytest.mark.parametrize(
    ("selected", "said"),
    [([NODES], None), ([PRIMARY], "CoreDNS"), ([NODES, PRIMARY], "Load Balancer Controller")],
)
def test_the_groups_that_karpenter_selects_are_judged(selected, said):
    cluster = terraform_aws_eks()
    for group in selected:
        cluster.rows["getSecurityGroups"][group]["tag:karpenter.sh/discovery"] = ["prod"]
    for settings in ({}, {"security_group_ids": selected}):
        found = preview(cluster, kind=KARPENTER, **settings).findings
        fix = f"Set security_group_ids to ['{NODES}']. Only new nodes get that."
        assert [(said in it.message, it.fix) for it in found] == [(True, fix)] * bool(said)


def test_its_nodes_need_the_addons_under_auto_mode_too():
    result = preview(EksCluster().with_auto_mode(), kind=KARPENTER)
    assert rules(result) == ["auto-mode-lacks-addons"]


def test_a_pool_that_names_no_instance_type_passes_the_clusters_checks():
    assert preview(terraform_aws_eks(), kind=KARPENTER, instance_types=None).errors == []
