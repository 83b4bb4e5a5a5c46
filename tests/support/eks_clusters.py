"""Previews an EC2 pool as a live update would, in a cluster that some tool has made."""

from unittest.mock import patch

import grpc

from gpufleet import testing
from sandbox.tools import SandboxError
from support import fake_cluster
from support.ec2_pools import GROUP, build


class _Refusal(grpc.RpcError):
    def code(self):
        return grpc.StatusCode.UNKNOWN

    def details(self):
        return self.args[0]


class InCluster(testing.Mocks):
    """:param group: What a look-up says about the pool's live node group."""

    def __init__(self, cluster, group=None):
        self.cluster, self.group = cluster, group

    def call(self, args):
        if self.group and ":getNodeGroup" in args.token:
            return {"names": [self.group["nodeGroupName"]], **self.group}, []
        try:
            return self.cluster.answer(args.token, args.args, super().call(args)[0]), []
        except SandboxError as error:
            raise _Refusal(str(error)) from None


def preview(cluster, deployed=None, *, kind=GROUP, api=None, group=None, **settings):
    """:param api: The cluster's API server. A setting that is a function is called in the run."""

    def program():
        build(kind, **{key: it() if callable(it) else it for key, it in settings.items()})

    with patch.object(fake_cluster, "_Replacing", lambda _: InCluster(cluster, group)):
        return fake_cluster.preview(program, deployed, api or fake_cluster.FakeCluster([]))


def without_record(result):
    """Makes `result` what a first update leaves when it fails."""
    result.components = {urn: {} for urn in result.components}
    return result
