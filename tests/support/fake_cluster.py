"""Runs a program's checks as a live update would, on a saved state and a cluster held in memory."""

import base64
import gzip
import json
import re
from unittest.mock import patch

import pulumi

from gpufleet import testing
from gpufleet.cluster.client import Unreadable, path_of
from gpufleet.core.kube.objects import labels_of
from gpufleet.core.kube.selectors import matches, parse_selector
from gpufleet.core.values import lookup
from gpufleet.engine.environment import Offline


class FakeCluster:
    """Holds what an earlier run deployed, and answers as `cluster.client.Reader` does."""

    is_down = False

    def __init__(self, resources):
        """:param resources: The type, and the inputs or outputs, of each deployed resource."""
        self.objects, self.revisions, self.listed = {}, [], []
        for type_, content in resources:
            if "kind" in content:
                self.objects[path_of(content)] = content
            elif type_ == "kubernetes:helm.sh/v3:Release":
                self.release = content
                self.helm_upgrade(content.get("values") or {})
                policy = {"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy"}
                policy["metadata"] = {"name": "cluster-policy"}
                self.objects[path_of(policy)] = policy

    @classmethod
    def after(cls, result):
        return cls((it.type, it.inputs) for it in result.resources)

    def helm_upgrade(self, values, status="deployed", version=None):
        if status == "deployed":
            self.revisions = [it for it in self.revisions if it[1] != "deployed"]
        self.number = getattr(self, "number", 0) + 1
        self.revisions.append((self.number, status, values, version or self.release["version"]))

    def get(self, path, **query):
        if self.is_down:
            raise Unreadable("The API server cannot be reached.")
        return self.objects.get(path)

    def add(self, *items):
        self.objects |= {path_of(item): item for item in items}
        return self

    def items(self, path, **query):
        self.get(path)
        self.listed.append(path.rpartition("/")[2])
        if self.revisions and path.endswith(
            (f"/{self.release['namespace']}/secrets", "v1/secrets")
        ):
            return (self._secret(*revision) for revision in self.revisions)
        selector = parse_selector(text) if (text := query.get("labelSelector")) else {}
        node = query.get("fieldSelector", "").partition("spec.nodeName=")[2]
        return (
            item
            for at, item in [*self.objects.items()]
            if path in (kind := at.rpartition("/")[0], re.sub("/namespaces/[^/]+", "", kind))
            and matches(selector, labels_of(item))
            and node in ("", lookup(item, "spec.nodeName"))
        )

    def _secret(self, number, status, values, version):
        record = {"config": values, "chart": {"metadata": {"version": version}}}
        packed = base64.b64encode(base64.b64encode(gzip.compress(json.dumps(record).encode())))
        labels = {"name": self.release["name"], "version": str(number), "status": status}
        return {"metadata": {"name": "helm", "labels": labels}, "data": {"release": packed}}


class _Replacing(testing.Mocks):
    """In a preview, the engine gives no ID to a resource that it would replace."""

    def __init__(self, names):
        self._names = names

    def new_resource(self, args):
        id_, outputs = super().new_resource(args)
        return "" if args.name in self._names else id_, outputs


def update(program, deployed, cluster, **options):
    """Like `preview`, but with the waits of `up`. Nothing in the cluster changes by itself."""
    with patch("gpufleet.rollout.watching._POLL_SECONDS", (0.01, 0.01)):
        return preview(program, deployed, cluster, is_dry_run=False, **options)


def preview(program, deployed, cluster, replace=(), is_dry_run=True, mocks=None, **options):
    """:param replace: The names of the resources that `--replace` is given."""
    with (
        patch.object(Offline, "is_live", True),
        patch("gpufleet.engine.run.Reader", lambda *_: cluster),
        patch.object(pulumi.runtime, "is_dry_run", lambda: is_dry_run),
        patch.object(pulumi.runtime.settings, "is_dry_run", lambda: is_dry_run),
    ):
        mocks = mocks or _Replacing(replace)
        return testing.run(
            program, against=deployed, mocks=mocks, raise_on_refusal=False, **options
        )


def unknown():
    """An Output that another resource has yet to produce."""
    return pulumi.Output.from_input(pulumi.UNKNOWN)


def lines(result):
    """Each line of the preview, without its cause."""
    return [str(impact).partition(",")[0] for impact in result.impact]


def rules(result):
    return sorted({finding.rule for finding in result.errors})
