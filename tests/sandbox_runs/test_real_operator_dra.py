"""Where the real operator's controller for ComputeDomains runs, and that it goes when unneeded."""

import pytest

from gpufleet.core.plan.dra import CONTROLLER, CONTROLLER_TAINT
from sandbox.processes import wait_for
from sandbox.real_operator.history import CPU_NODE
from support.real_operator import L4, RESTARTS, TAINT, needs_26_7, needs_operator, running_fleet

pytestmark = [pytest.mark.sandbox, needs_operator, needs_26_7]


def test_the_controller_avoids_a_tainted_pool_and_goes_once_that_pool_can_shrink():
    pool = {**L4, "gpu_count": 1, "taints": [TAINT, str(CONTROLLER_TAINT)]}
    with running_fleet() as fleet:
        cluster = fleet.cluster

        def controllers():
            pods = cluster.api.items(f"/api/v1/pods?labelSelector=app%3D{CONTROLLER}")
            return [it["spec"].get("nodeName") for it in pods]

        def move_to(node):
            cluster.kubectl("delete", "pods", "--all-namespaces", f"--selector=app={CONTROLLER}")
            wait_for(f"the controller on {node}", lambda: controllers() == [node])

        fleet.describe({"train": pool}, allocation="dra")
        fleet.add_nodes({"train": pool}, 1)
        fleet.stack.up()
        wait_for("the controller", lambda: controllers() == [CPU_NODE])
        cluster.kubectl("cordon", CPU_NODE)
        move_to("train-1")
        cluster.kubectl("uncordon", CPU_NODE)
        move_to(CPU_NODE)
        fleet.site.settle()

        outcome = fleet.check({"pools": {"train": {"min_size": 0, "max_size": 2}}})
        assert (outcome.did, controllers()) == ({"train": RESTARTS}, [])
