"""An operator that someone installed with Helm, for the tests that take it over."""

import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import yaml

from gpufleet.core.kube.objects import GPU_CLUSTERS, privileged_namespace
from gpufleet.core.kube.taints import Taint
from sandbox import shortcuts
from sandbox.processes import output_of
from sandbox.rig import running_rig
from sandbox.stand_in import charts
from support import ROOT, gpufleet
from support.running_operators import DISCOVERED

WATCHED = (
    "/apis/nvidia.com/v1/clusterpolicies",
    GPU_CLUSTERS,
    "/apis/nvidia.com/v1alpha1/nvidiadrivers",
    "/apis/apps/v1/daemonsets",
    "/apis/apps/v1/deployments",
    "/api/v1/configmaps",
    "/api/v1/namespaces",
    "/api/v1/nodes",
    "/api/v1/pods",
)


class Site:
    def __init__(self, rig):
        self.rig, self.cluster, self.api = rig, rig.cluster, rig.cluster.api
        self.namespace = "gpus"

    def use_chart(self, version):
        """NVIDIA's if GPUFLEET_CHARTS has `<version>/gpu-operator`, and else a stand-in."""
        folder = self.cluster.folder / version
        shutil.rmtree(folder, ignore_errors=True)
        if real := os.environ.get("GPUFLEET_CHARTS"):
            # Some tests edit the chart, so each gets a copy.
            chart = shutil.copytree(Path(real, version, "gpu-operator"), folder / "gpu-operator")
        else:
            chart = charts.operator(folder, version)
            more = ROOT / "tests/cases/more_templates"
            shutil.copytree(more, chart / "templates", dirs_exist_ok=True)
            # One of NVIDIA's defaults, which a null can remove.
            (chart / "values.yaml").write_text("operator: {resources: {limits: {cpu: 500m}}}\n")
        apply = ("apply", "--server-side", "--force-conflicts", f"--filename={chart / 'crds'}")
        self.cluster.kubelet.job_effects["upgrade-crd"] = lambda: self.cluster.kubectl(*apply)
        self.rig.env["GPUFLEET_CHART"] = str(chart)
        return chart

    def node(self, name, labels, taints=(), os_image="Ubuntu 22.04.5 LTS"):
        labels, taints = {**DISCOVERED, **labels}, [*map(Taint.parse, taints)]
        self.cluster.kubelet.register(name, labels, taints, {"nvidia.com/gpu": 1})
        info = {"osImage": os_image, "containerRuntimeVersion": "containerd://2.1.4"}
        self.api.patch(f"/api/v1/nodes/{name}/status", {"status": {"nodeInfo": info}})

    def helm(self, *arguments, stdin=""):
        command = ["helm", *map(str, arguments), f"--namespace={self.namespace}"]
        return output_of(command, self.cluster.env, stdin)

    def install(self, values, name="gpu-operator", version="v26.7.0", *options):
        """With no name, Helm generates one. Returns the name."""
        self.cluster.apply(privileged_namespace(self.namespace))
        arguments = (name or "--generate-name", self.use_chart(version), "--wait=legacy", *options)
        printed = self.helm("install", *arguments, "--values=-", "-ojson", stdin=json.dumps(values))
        return json.loads(printed)["name"]

    def history(self, name="gpu-operator"):
        return [it["status"] for it in json.loads(self.helm("history", name, "-ojson"))]

    def run_import(self, *options):
        return gpufleet("import", *options, env=self.cluster.env, python=shortcuts.python())

    def stack_from(self, text):
        """The `existing` stack, with that text as its file."""
        stack = self.rig.project("gpufleet", "adopted")
        shutil.copy(ROOT / "__main__.py", stack.folder)
        shutil.copytree(ROOT / "stacks", stack.folder / "stacks")
        stack.config_file.write_text(stack.config_file.read_text() + text)
        return stack

    def imported(self):
        done = self.run_import()
        assert done.returncode == 0, done.stderr
        return self.stack_from(done.stdout), yaml.safe_load(done.stdout)["config"]

    def objects(self):
        """All that a takeover must leave as it is. A pod that restarts has another UID."""
        kept = {}
        for path in WATCHED:
            for item in self.api.items(path):
                metadata = item["metadata"]
                if metadata.get("namespace", self.namespace) == self.namespace:
                    facts = {key: metadata.get(key) for key in ("uid", "labels")}
                    name = f"{path.rpartition('/')[2]}/{metadata['name']}"
                    kept[name] = facts | {key: item.get(key) for key in ("spec", "data")}
        return kept

    @property
    def policy(self):
        return self.objects()["clusterpolicies/cluster-policy"]


@contextmanager
def site(**options):
    with running_rig(**options) as rig:
        yield Site(rig)


def edit_operator(stack, change):
    config = stack.config
    change(config["gpufleet:operator"])
    stack.configure(config)
