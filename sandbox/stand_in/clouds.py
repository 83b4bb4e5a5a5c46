"""AWS, Azure, Google Cloud and Talos, as far as the stacks use them. A pool becomes a Node."""

import base64
import itertools
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpufleet.core import yaml_text
from gpufleet.core.catalog.machines import machine_named
from gpufleet.core.kube.labels import EFA_RESOURCE, GPU_RESOURCE
from gpufleet.core.kube.taints import GPU_TAINT, Taint
from gpufleet.core.values import lookup, merge
from gpufleet.testing import clouds as simulated
from sandbox import talosctl
from sandbox.api import Api
from sandbox.kubelet import Kubelet
from sandbox.nodes import efa_devices_of, reported_by
from sandbox.stand_in import dranet, eks_failures, eks_updates, monitoring_agent, pod_identity
from sandbox.stand_in.eks_clusters import EksCluster
from sandbox.stand_in.server import PartlyDoneError, Properties
from sandbox.stand_in.talos_machines import TalosMachines
from sandbox.tools import SandboxError

PACKAGES = ("aws", "azure", "gcp", "talos")

_NODE_GROUP = "aws:eks/nodeGroup:NodeGroup"
_NODE_POOL = "gcp:container/nodePool:NodePool"
_AKS_POOL = "azure:containerservice/kubernetesClusterNodePool:KubernetesClusterNodePool"
_TALOS_APPLY = "talos:machine/configurationApply:ConfigurationApply"
_RESOURCE_TAG = "k8s.io/cluster-autoscaler/node-template/resources/"
_REPLACED_BY = {
    _NODE_GROUP: "amiType capacityType clusterName instanceTypes launchTemplate.id "
    "nodeRoleArn subnetIds",
    _NODE_POOL: "cluster location project initialNodeCount nodeConfig.spot "
    "nodeConfig.guestAccelerators nodeConfig.serviceAccount nodeConfig.oauthScopes",
    _AKS_POOL: "name kubernetesClusterId gpuDriver priority evictionPolicy spotMaxPrice",
    eks_updates.GROUP_TAG: "autoscalingGroupName tag.key",
    monitoring_agent.ADDON: "addonName clusterName",
    "aws:iam/rolePolicyAttachment:RolePolicyAttachment": "role policyArn",
    "talos:imageFactory/schematic:Schematic": "schematic",
}
# Any change to a launch template, even to its own tags, hides its `latestVersion` in a preview.
_KEPT_BY_UPDATE = {
    _NODE_GROUP: "nodeGroupName releaseVersion resources",
    "aws:ec2/placementGroup:PlacementGroup": "name",
    "aws:iam/role:Role": "arn name",
}


class Clouds:
    def __init__(self, api: Api, kubelet: Kubelet) -> None:
        self._api = api
        self._kubelet = kubelet
        self._serial = itertools.count()
        self._joins = {
            _NODE_GROUP: self._eks,
            _NODE_POOL: self._gke,
            _AKS_POOL: self._aks,
            _TALOS_APPLY: self._talos,
        }
        self.resources: dict[str, Properties] = {}
        """What exists now, by ID. Tests change it to act as an autoscaler would."""
        self.authority = api.certificate.read_bytes()
        """The certificates that a look-up gives for the cluster. Tests rotate them."""
        self.subnets: list[str] | None = None
        """An EKS cluster's subnets, in place of the usual ones."""
        self.eks: EksCluster | None = None
        """The EKS cluster's shape. Without one, a look-up finds nothing in its VPC."""
        self.failures = eks_failures.Failures()
        self.answers: Properties = {}
        """More fields for the answer to every look-up, such as a cluster's version."""
        self.reservations: dict[str, int] = {}
        """How many instances each of EC2's reservations holds. One that is not here has room."""
        self.template_versions: dict[tuple[str, int], Properties] = {}
        """Every version of each launch template, by the template's ID and the version."""
        self.lookups: Counter[str] = Counter()
        self.clusters_to_be_made: set[str] = set()
        """A look-up finds these only once a program has created them."""
        self.talos = TalosMachines()
        self.talos_nodes_are_running = False
        """They then keep their old image, without NVIDIA's runtime, until a test upgrades them."""

    def replaced_by(self, token: str) -> tuple[str, ...]:
        return tuple(_REPLACED_BY.get(token, "").split())

    def kept_by_update(self, token: str, old: Properties) -> Properties:
        return {key: old[key] for key in _KEPT_BY_UPDATE.get(token, "").split() if key in old}

    def drifted(self, token: str, id_: str) -> Properties:
        live = self.resources.get(id_, {}) if token == _NODE_GROUP else {}
        return {key: live[key] for key in eks_failures.ROLLED if key in live}

    def tags_at_launch(self, group: Properties) -> dict[str, dict[str, str]]:
        """Returns the tags that a node group's next `instance` and its `volume` would get."""
        template = group["launchTemplate"]
        version = self.template_versions[template["id"], int(template["version"])]
        return eks_updates.tags_at_launch(group, version, self.resources)

    def invoke(self, token: str, args: Properties) -> Properties:
        self.lookups[token] += 1
        made = (resource.get("name") for resource in [*self.resources.values()])
        if args.get("name") in self.clusters_to_be_made and args["name"] not in made:
            raise SandboxError(f"No cluster is named {args['name']}.")
        groups = {r["nodeGroupName"]: r for r in [*self.resources.values()] if "nodeGroupName" in r}
        if token == simulated.EKS_NODE_GROUPS:
            return {"names": list(groups)}
        if token == "aws:eks/getNodeGroup:getNodeGroup":
            return eks_failures.described(groups[args["nodeGroupName"]])
        authority = base64.b64encode(self.authority).decode()
        host = self._api.server.removeprefix("https://")
        answer = simulated.looked_up(token, args, host, authority)
        if self.eks and token.startswith("aws:"):
            answer = self.eks.answer(token, args, answer)
        answer |= self.answers
        return merge(answer, {"vpcConfig": {"subnetIds": self.subnets}}) if self.subnets else answer

    def write(
        self, token: str, name: str, inputs: Properties, old: Properties | None
    ) -> Properties:
        # A replacement must not get the ID of the resource that it replaces.
        unique = old["uniqueName"] if old else f"{name}-{next(self._serial)}"
        id_, outputs = simulated.created(token, unique, inputs)
        outputs |= {"id": id_, "uniqueName": unique}
        if "latestVersion" in outputs:
            outputs["latestVersion"] = version = eks_updates.version_after(inputs, old)
            self.template_versions[id_, version] = inputs
        if token == eks_updates.GROUP_TAG:
            eks_updates.check_group_exists(inputs, self.resources)
        if token == _NODE_GROUP:
            old = old and {**self.drifted(token, id_), **old}  # A failed creation saved no release.
            eks_updates.check_capacity(inputs, old, self.resources, self.reservations)
            outputs["releaseVersion"] = eks_updates.release_after(inputs, old)
            # EKS keeps this setting when it is no longer sent.
            if old and "nodeRepairConfig" in old.keys() - inputs.keys():
                outputs["nodeRepairConfig"] = old["nodeRepairConfig"]
            return self._write_group(inputs, outputs, old)
        if inputs.get("addonName") == pod_identity.NAME:
            pod_identity.write(self._api, old)
        elif token == monitoring_agent.ADDON:
            monitoring_agent.write(self._api, inputs, old)
        if (join := self._joins.get(token)) and not _changes_only_tags(inputs, old):
            join(id_, inputs)
        self.resources[id_] = {**inputs, **outputs}
        return outputs

    def delete(self, token: str, state: Properties) -> None:
        if token == eks_updates.GROUP_TAG:
            eks_updates.check_group_exists(state, self.resources)
        self.resources.pop(state["id"], None)
        if token == monitoring_agent.ADDON:
            monitoring_agent.uninstall(self._api)
        if token == _NODE_POOL:
            dranet.withdraw(self._api, state["id"])
        if token in self._joins:
            self._kubelet.remove(state["id"])

    def _write_group(
        self, inputs: Properties, outputs: Properties, old: Properties | None
    ) -> Properties:
        id_ = outputs["id"]
        group, error = self.failures.outcome(inputs | outputs, old, self.resources.get(id_))
        if group["status"] != "CREATE_FAILED" and not _changes_only_tags(inputs, old):
            self._eks(id_, group)
        self.resources[id_] = group
        if error:
            # The provider returns before it has read a new group back.
            unread = {key: outputs[key] for key in ("id", "uniqueName", "nodeGroupName")}
            raise PartlyDoneError(error, outputs if old else unread)
        return outputs

    def _eks(self, node: str, group: Properties) -> None:
        size = group["scalingConfig"]
        if not size["minSize"] <= size["desiredSize"] <= size["maxSize"]:
            raise SandboxError(f"EKS refuses a desired size outside the bounds: {size}")
        # No GPU device plugin runs, so the node offers what the autoscaler is told to expect.
        offered = {
            tag.removeprefix(_RESOURCE_TAG): count
            for tag, count in group["tags"].items()
            if tag.startswith(_RESOURCE_TAG) and not tag.endswith(EFA_RESOURCE)
        }
        efas = efa_devices_of(self.resources.get(group["launchTemplate"]["id"], {}))
        labels = {**group["labels"], "eks.amazonaws.com/capacityType": group["capacityType"]}
        if types := group.get("instanceTypes"):
            labels["node.kubernetes.io/instance-type"] = types[0]
        is_bottlerocket = group.get("amiType", "").startswith("BOTTLEROCKET")
        reports = reported_by("eks-bottlerocket" if is_bottlerocket else "eks-al2023")
        self._kubelet.register(node, labels, _taints(group.get("taints")), offered, reports, efas)

    def _gke(self, node: str, pool: Properties) -> None:
        config = pool["nodeConfig"]
        (accelerator,) = config["guestAccelerators"]
        labels = {**config["labels"], "cloud.google.com/gke-accelerator": accelerator["type"]}
        if config["spot"]:
            labels["cloud.google.com/gke-spot"] = "true"
        taints = [*_taints(config.get("taints")), GPU_TAINT]
        if lookup(pool, "queuedProvisioning.enabled"):
            taints.append(Taint("cloud.google.com/gke-queued", "true"))
        is_cos = config.get("imageType", "COS").upper().startswith("COS")
        reports = reported_by("gke-cos" if is_cos else "gke-ubuntu")
        gpus = {GPU_RESOURCE: int(accelerator["count"])}
        self._kubelet.register(node, labels, taints, gpus, reports)
        dranet.publish(self._api, node, pool)

    def _aks(self, node: str, pool: Properties) -> None:
        others = (it for id_, it in [*self.resources.items()] if id_ != node and "vmSize" in it)
        if pool["name"] in (it["name"] for it in others):
            raise SandboxError(f"AKS has a node pool named {pool['name']} already.")
        with_pod_subnet = "/api/v1/nodes?labelSelector=kubernetes.azure.com/podnetwork-subnet"
        if self._api.items(with_pod_subnet) and not pool.get("podSubnetId"):
            raise SandboxError("Either every pool of an AKS cluster has a pod subnet, or none.")
        machine = machine_named(pool["vmSize"])
        labels = {**pool["nodeLabels"], "kubernetes.azure.com/agentpool": pool["name"]}
        gpus = {GPU_RESOURCE: machine.gpu_count if machine else 1}
        taints = [*map(Taint.parse, pool["nodeTaints"])]
        self._kubelet.register(node, labels, taints, gpus, reported_by("aks"))

    def _talos(self, node: str, apply: Properties) -> None:
        with tempfile.TemporaryDirectory() as folder:
            base, patches = apply["machineConfigurationInput"], apply["configPatches"]
            machine = yaml_text.load_all(talosctl.patched(Path(folder), base, patches))[0][
                "machine"
            ]
        if not self.talos.take(apply, machine):
            return
        taints = _taints(lookup(machine, "kubelet.extraConfig.registerWithTaints"))
        has_driver = {"name": "nvidia"} in lookup(machine, "kernel.modules", [])
        if self.talos_nodes_are_running:
            self._kubelet.without_handlers.add(node)
        gpus = {GPU_RESOURCE: 1} if has_driver else {}
        version = str(lookup(machine, "install.image", "")).rpartition(":")[2]
        reports = reported_by("talos", f"talos {version}" if version.startswith("v") else None)
        self._kubelet.register(node, machine["nodeLabels"], taints, gpus, reports)
        status = {
            "addresses": [{"type": "Hostname", "address": apply["node"]}],
            "nodeInfo": {"kubeletVersion": machine["kubelet"]["image"].rpartition(":")[2]},
        }
        self._api.patch(f"/api/v1/nodes/{node}/status", {"status": status})


def _changes_only_tags(inputs: Properties, old: Properties | None) -> bool:
    """Such an update keeps the pool's node."""
    return {key for key in inputs if not old or inputs[key] != old.get(key)} == {"tags"}


def _taints(given: Sequence[Mapping[str, str]] | None) -> list[Taint]:
    return [Taint.from_object(item) for item in given or []]
