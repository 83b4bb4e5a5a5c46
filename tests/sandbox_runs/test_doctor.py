"""`gpufleet doctor` against the real API server and controllers, with each fault planted."""

import json
import ssl
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gpufleet.cluster import client
from gpufleet.core.kube.labels import LOADED_DRIVER
from gpufleet.core.kube.objects import PRIVILEGED, manifest, name_of
from gpufleet.core.kube.taints import Taint
from gpufleet.core.plan.driver_objects import priority_quota
from gpufleet.core.values import merge
from sandbox import crds, shortcuts
from sandbox.cluster import running_cluster
from sandbox.processes import LOOPBACK, free_ports, serving, wait_for
from support import gpufleet
from support.exporters import EXPORTER, monitor, prometheus, service

pytestmark = pytest.mark.sandbox

GPU = {"key": "nvidia.com/gpu", "operator": "Exists"}
SPOT = Taint("spot", "true")
NFD_WORKER = "gpu-operator-node-feature-discovery-worker"
OPERANDS = {
    "driver": "nvidia-driver-daemonset",
    "container-toolkit": "nvidia-container-toolkit-daemonset",
    "operator-validator": "nvidia-operator-validator",
    "device-plugin": "nvidia-device-plugin-daemonset",
}
VM_OPERANDS = {
    "vfio-manager": "nvidia-vfio-manager",
    "sandbox-validator": "nvidia-sandbox-validator",
    "sandbox-device-plugin": "nvidia-sandbox-device-plugin-daemonset",
}
L4 = {"node.kubernetes.io/instance-type": "g6.xlarge", "eks.amazonaws.com/nodegroup": "gpus"}
GKE = {"cloud.google.com/gke-nodepool": "gpus", "cloud.google.com/gke-accelerator": "nvidia-l4"}
PLUGIN_OFF = {"gke-no-default-nvidia-gpu-device-plugin": "true"}
FROM_FILE = {"toolkit": {"env": [{"name": "RUNTIME_CONFIG_SOURCE", "value": "file"}]}}
SECTIONS = (
    "daemonsets dcgm dcgmExporter devicePlugin driver gfd nodeStatusExporter operator toolkit"
)


@pytest.fixture(scope="module")
def cluster():
    with running_cluster(limit_critical_pods=True) as running:
        running.install_crds(*crds.OPERATOR, crds.KUBEVIRT)
        yield running


class Planted:
    """What the operator and NFD would have written, in a namespace of this test's own."""

    def __init__(self, cluster, namespace):
        self.cluster, self.api, self.namespace = cluster, cluster.api, namespace

    def install(
        self, spec=None, operands=OPERANDS, nfd_tolerations=(GPU,), privileged=True, quota=True
    ):
        labels = {"metadata": {"labels": PRIVILEGED if privileged else {}}}
        self.cluster.apply(merge(manifest("v1", "Namespace", self.namespace), labels))
        if quota:
            self.cluster.apply(priority_quota(self.namespace))
            wait_for("the quota", lambda: self.items("resourcequotas")[0].get("status"))
        wait_for("the account", lambda: self.items("serviceaccounts"))
        spec = merge({section: {} for section in SECTIONS.split()}, spec or {})
        tolerations = spec["daemonsets"].get("tolerations", [GPU])
        self.cluster.apply(
            manifest("nvidia.com/v1", "ClusterPolicy", "cluster-policy", spec=spec),
            self.daemonset(NFD_WORKER, {}, list(nfd_tolerations)),
            *(
                self.daemonset(n, {f"nvidia.com/gpu.deploy.{r}": "true"}, tolerations)
                for r, n in operands.items()
            ),
        )
        status = {"status": {"state": "ready", "namespace": self.namespace}}
        self.api.patch("/apis/nvidia.com/v1/clusterpolicies/cluster-policy/status", status)

    def daemonset(self, name, selector, tolerations, kind="DaemonSet"):
        pod = {
            "nodeSelector": selector,
            "tolerations": tolerations,
            "priorityClassName": "system-node-critical",
            "containers": [{"name": "main", "image": "never-pulled"}],
            "volumes": [{"name": "host", "hostPath": {"path": "/"}}],
        }
        template = {"metadata": {"labels": {"app": name}}, "spec": pod}
        spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
        return manifest("apps/v1", kind, name, self.namespace, spec=spec)

    def node(
        self, name="gpu-1", labels=L4, roles=OPERANDS, taints=(), gpus="nvidia.com/gpu", **info
    ):
        if roles:
            labels = {**labels, "feature.node.kubernetes.io/pci-10de.present": "true"}
        labels = {**labels, **{f"nvidia.com/gpu.deploy.{role}": "true" for role in roles}}
        self.cluster.kubelet.register(name, labels, taints, {gpus: 1} if gpus else {})
        info = {
            "containerRuntimeVersion": "containerd://2.1.4",
            "osImage": "Ubuntu 24.04 LTS",
            **info,
        }
        self.api.patch(f"/api/v1/nodes/{name}/status", {"status": {"nodeInfo": info}})

    def items(self, kind):
        return self.api.items(f"/api/v1/namespaces/{self.namespace}/{kind}")

    def settle(self, pods):
        """Waits until that many pods run on GPU nodes."""

        def running():
            on_gpu_nodes = [
                pod for pod in self.items("pods") if pod["spec"].get("nodeName", "cpu") != "cpu"
            ]
            return sum(pod["status"]["phase"] == "Running" for pod in on_gpu_nodes) == pods

        wait_for(f"{pods} running pods", running)

    def wait_for_refusal(self):
        wait_for(
            "a refusal",
            lambda: any(event["reason"] == "FailedCreate" for event in self.items("events")),
        )

    def doctor(self, *options, kubeconfig=None, python=None):
        env = {**self.cluster.env, "KUBECONFIG": str(kubeconfig or self.cluster.kubeconfig)}
        return gpufleet("doctor", *options, env=env, python=python or shortcuts.python())

    def first_broken_link(self, *phrases):
        done = self.doctor("--json")
        (finding,) = [item for item in done.json["findings"] if item["key"].startswith("pools.")]
        assert (done.returncode, done.json["status"], finding["severity"]) == (1, "broken", "error")
        for phrase in phrases:
            assert phrase in f"{finding['message']} {finding['fix']}"
        return finding["rule"]


@pytest.fixture
def planted(cluster, request):
    namespace = request.node.originalname.replace("_", "-")[5:60].rstrip("-")
    yield Planted(cluster, namespace)
    kinds = "daemonsets,deployments,clusterpolicies,kubevirts"
    cluster.kubectl("delete", kinds, "--all", "--all-namespaces", "--wait=false")
    cluster.kubectl("delete", "nodes", "--selector=kubernetes.io/hostname!=cpu")


def test_it_opens_with_what_runs_where(planted):
    planted.install()
    for number, driver in enumerate(["580.173.02", "595.91.07", "595.91.07"]):
        planted.node(f"gpu-{number}", {**L4, LOADED_DRIVER: driver})
    planted.settle(15)
    container = {"name": "main", "image": "x", "resources": {"limits": {"nvidia.com/gpu": 1}}}
    spec = {"nodeName": "gpu-0", "containers": [container]}
    planted.cluster.apply(manifest("v1", "Pod", "trainer", planted.namespace, spec=spec))
    planted.cluster.kubectl("cordon", "gpu-1")
    lines = planted.doctor().stdout.splitlines()
    planted.cluster.kubectl("delete", "pod", "trainer", "--force", "-n", planted.namespace)
    assert [" ".join(lines[it].split()) for it in (0, 1, 3, 4)] == [
        "What runs where",
        "pool platform GPU working nodes in use free driver",
        "gpus eks-ubuntu L4 3 of 3 1 1 580.173.02 on 1",
        "595.91.07 on 2",
    ]


def test_no_gpu_nodes_is_idle_not_broken(planted):
    planted.install()
    done = planted.doctor("--json")
    assert (done.returncode, done.json["status"], done.json["findings"]) == (0, "idle", [])
    assert planted.doctor().stdout.startswith("Idle")


def test_a_gpu_pod_that_no_node_will_ever_take_is_not_idle(planted):
    planted.install()
    container = {"name": "a", "image": "a", "resources": {"limits": {"nvidia.com/gpu": "1"}}}
    spec = {"containers": [container]}
    planted.cluster.apply(manifest("v1", "Pod", "train", planted.namespace, spec=spec))
    pod = f"/api/v1/namespaces/{planted.namespace}/pods/train"
    wait_for("the scheduler", lambda: planted.api.get(pod)["status"].get("conditions"))
    done = planted.doctor("--json")
    planted.api.request("DELETE", pod)
    (finding,) = done.json["findings"]
    assert (done.returncode, done.json["status"], finding["rule"]) == (
        1,
        "broken",
        "gpu-pod-pending",
    )
    assert "Insufficient nvidia.com/gpu" in finding["message"]


def test_a_healthy_cluster_has_no_findings(planted):
    planted.install()
    planted.node(taints=[Taint("nvidia.com/gpu")])
    planted.settle(5)
    done = planted.doctor("--json", python=sys.executable)  # A new process, as a user starts it.
    assert (done.returncode, done.json["status"], done.json["findings"]) == (0, "healthy", [])
    assert "gpus eks-ubuntu L4 1 of 1 0 1" in " ".join(planted.doctor().stdout.split())


def test_a_node_that_nfd_never_reached(planted):
    planted.install()
    planted.node(roles={}, taints=[SPOT], gpus=None)
    assert planted.first_broken_link("does not tolerate spot=true:NoSchedule") == "not-discovered"
    assert "nfd-blocked-by-taint" in planted.doctor().stdout


def test_an_operand_kept_off_by_a_taint(planted):
    planted.install(nfd_tolerations=[{"operator": "Exists"}])
    planted.node(taints=[SPOT], gpus=None)
    planted.settle(1)
    assert (
        planted.first_broken_link("spot=true", "daemonsets.tolerations") == "operand-not-scheduled"
    )


def test_an_operand_that_was_never_created(planted):
    planted.install(
        operands={role: name for role, name in OPERANDS.items() if role != "container-toolkit"}
    )
    planted.node(gpus=None)
    planted.settle(4)
    assert planted.first_broken_link("container-toolkit", "no DaemonSet") == "operand-not-scheduled"


def test_pod_security_refuses_the_pods(planted):
    planted.install(privileged=False)
    planted.node(roles={}, gpus=None)
    planted.wait_for_refusal()
    assert planted.first_broken_link("enforce=privileged") == "refused-by-pod-security"


def test_gke_without_its_quota(planted):
    planted.install(FROM_FILE, quota=False)
    planted.cluster.apply(planted.daemonset("gpu-operator", {}, [], "Deployment"))
    planted.node(labels=GKE | PLUGIN_OFF, gpus=None)
    path = f"/apis/apps/v1/namespaces/{planted.namespace}/deployments/gpu-operator"
    wait_for("the refusal", lambda: "ReplicaFailure" in json.dumps(planted.api.get(path)["status"]))
    assert planted.first_broken_link("ResourceQuota") == "refused-by-quota"
    assert "operator-not-running" in planted.doctor().stdout


def test_the_crashing_pod_is_named_not_those_that_wait_for_it(planted):
    planted.install()
    planted.node(gpus=None)
    planted.node("gpu-2")
    planted.settle(10)
    for pod in planted.items("pods"):
        name = pod["metadata"]["name"]
        if pod["spec"].get("nodeName") == "gpu-1" and name.startswith("nvidia-"):
            reason = "CrashLoopBackOff" if "toolkit" in name else "PodInitializing"
            container = {
                "name": "main",
                "image": "a",
                "imageID": "",
                "state": {"waiting": {"reason": reason}},
            }
            status = {
                "conditions": [{"type": "Ready", "status": "False"}],
                "containerStatuses": [container],
            }
            planted.api.patch(
                f"/api/v1/namespaces/{planted.namespace}/pods/{name}/status", {"status": status}
            )
    link = planted.first_broken_link("1 of 2 nodes", "nvidia-container-toolkit", "CrashLoopBackOff")
    assert link == "operand-failing"


def test_a_node_with_one_of_its_eight_gpus(planted):
    planted.install()
    planted.node(labels={**L4, "node.kubernetes.io/instance-type": "g6.48xlarge"})
    planted.settle(5)
    done = planted.doctor("--json")
    assert [(f["rule"], f["severity"]) for f in done.json["findings"]] == [
        ("gpus-missing", "warning")
    ]
    planted.api.patch(
        "/api/v1/nodes/gpu-1/status", {"status": {"capacity": {"nvidia.com/gpu": "8"}}}
    )
    assert planted.first_broken_link("1 of its 8") == "gpus-missing"
    assert planted.doctor("--json").json["pools"][0]["working"] == 0


def test_match_fields_keep_a_daemonset_off_the_nodes_that_the_controller_passes_over(planted):
    planted.install(operands={r: name for r, name in OPERANDS.items() if r != "device-plugin"})
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["gpu-1"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    only_there = {"spec": {"template": {"spec": {"affinity": {"nodeAffinity": required}}}}}
    planted.cluster.apply(merge(planted.daemonset(OPERANDS["device-plugin"], {}, []), only_there))
    planted.node()
    planted.node("gpu-2", gpus=None)
    planted.settle(9)
    assert planted.first_broken_link("gpu-2", "does not select the node") == "operand-not-scheduled"


def test_the_scheduler_says_why_an_operand_has_no_room(planted):
    planted.install(operands={r: name for r, name in OPERANDS.items() if r != "driver"})
    driver = planted.daemonset(OPERANDS["driver"], {"nvidia.com/gpu.deploy.driver": "true"}, [])
    driver["spec"]["template"]["spec"]["containers"][0]["resources"] = {
        "requests": {"memory": "1Ti"}
    }
    planted.cluster.apply(driver)
    planted.node(gpus=None)
    planted.settle(4)
    wait_for("the scheduler", lambda: "Unschedulable" in json.dumps(planted.items("pods")))
    assert planted.first_broken_link("too little memory") == "operand-not-scheduled"


def test_the_cause_is_found_in_an_event_or_in_the_log(planted):
    planted.install()
    planted.node(gpus=None)
    planted.settle(5)
    (name,) = (n for n in map(name_of, planted.items("pods")) if n.startswith("nvidia-driver"))
    within = f"/api/v1/namespaces/{planted.namespace}"

    def waits(reason):
        container = {
            "name": "main",
            "image": "a/b:c",
            "imageID": "",
            "state": {"waiting": {"reason": reason}},
        }
        status = {
            "conditions": [{"type": "Ready", "status": "False"}],
            "containerStatuses": [container],
        }
        planted.api.patch(f"{within}/pods/{name}/status", {"status": status})

    waits("ImagePullBackOff")
    about = {"kind": "Pod", "name": name, "namespace": planted.namespace}
    said = {"type": "Warning", "reason": "Failed", "message": "Failed to pull image: not found"}
    planted.api.request(
        "POST", f"{within}/events", manifest("v1", "Event", name, involvedObject=about, **said)
    )
    assert planted.first_broken_link("a/b:c", "not found in the registry") == "operand-failing"

    waits("CrashLoopBackOff")
    assert planted.first_broken_link("log could not be read") == "operand-failing"
    with kubelet_with_log(
        planted, b"could not insert 'nvidia': Key was rejected by service\n"
    ) as asked:
        assert planted.first_broken_link("Secure Boot") == "operand-failing"
    assert [path.partition("?")[0] for path in asked] == [
        f"/containerLogs/{planted.namespace}/{name}/main"
    ]


@contextmanager
def kubelet_with_log(planted, log):
    """Serves the log on loopback, where the API server then looks for gpu-1's kubelet."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(log)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(planted.api.certificate, planted.api.certificate.with_suffix(".key"))
    server = HTTPServer((LOOPBACK, 0), Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    status = {
        "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": server.server_port}},
    }
    with serving(server):
        planted.api.patch("/api/v1/nodes/gpu-1/status", {"status": status})
        yield asked


def test_gpus_that_are_not_advertised(planted):
    planted.install()
    planted.node(gpus=None)
    planted.settle(5)
    assert (
        planted.first_broken_link("kubectl logs", "nvidia-device-plugin") == "gpus-not-advertised"
    )


def test_a_name_that_kubevirt_does_not_permit(planted):
    def permit(name):
        device = {
            "pciVendorSelector": "10DE:27B8",
            "resourceName": name,
            "externalResourceProvider": True,
        }
        spec = {"configuration": {"permittedHostDevices": {"pciHostDevices": [device]}}}
        planted.cluster.apply(
            manifest("kubevirt.io/v1", "KubeVirt", "kubevirt", planted.namespace, spec=spec)
        )

    switches = {
        name: {"enabled": True}
        for name in ("sandboxWorkloads", "vfioManager", "sandboxDevicePlugin")
    }
    planted.install(switches, VM_OPERANDS)
    labels = {"nvidia.com/gpu.workload.config": "vm-passthrough"}
    planted.node(labels=labels, roles=VM_OPERANDS, gpus="nvidia.com/AD104GL_L4")
    planted.settle(4)
    permit("nvidia.com/L4")
    assert (
        planted.first_broken_link("nvidia.com/AD104GL_L4", "nvidia.com/L4")
        == "kubevirt-name-mismatch"
    )
    permit("nvidia.com/AD104GL_L4")
    assert planted.doctor("--json").json["findings"] == []


def test_gkes_label_without_an_installer(planted):
    operands = {role: name for role, name in OPERANDS.items() if role != "driver"}
    planted.install({"driver": {"enabled": False}, **FROM_FILE}, operands)
    planted.node(labels=GKE | PLUGIN_OFF, gpus=None, osImage="Container-Optimized OS from Google")
    planted.settle(4)
    assert planted.first_broken_link("installer") == "driver-not-installed"


def test_the_rules_run_on_the_live_policy(planted):
    planted.install({"cdi": {"nriPluginEnabled": True}, "validator": {"version": "v26.7.0"}})
    planted.node(labels=GKE, osImage="Ubuntu 22.04.5 LTS", kubeletVersion="v1.31.0-gke.1")
    mig = {"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-80GB", "nvidia.com/mig.config": "all-1g.5gb"}
    planted.node("gpu-2", GKE | PLUGIN_OFF | mig, containerRuntimeVersion="containerd://1.7.2")
    planted.settle(10)
    assert {finding["rule"] for finding in planted.doctor("--json").json["findings"]} == {
        "gke-plugin-left-on",
        "kubernetes-unsupported",
        "mig-needs-reboot",
        "mig-profile-unfit",
        "mixed-os-under-one-driver",
        "runtime-lacks-nri",
    }


def test_a_missing_plugin_config_map(planted):
    planted.install({"devicePlugin": {"config": {"name": "sharing"}}})
    planted.node()
    planted.settle(5)
    assert [f["rule"] for f in planted.doctor("--json").json["findings"]] == [
        "plugin-config-missing"
    ]
    planted.cluster.apply(manifest("v1", "ConfigMap", "sharing", planted.namespace))
    assert planted.doctor("--json").json["findings"] == []


def test_gpus_offered_through_dra(planted):
    operands = {role: name for role, name in OPERANDS.items() if role != "device-plugin"}
    operands["dra-driver"] = "nvidia-dra-driver-gpu-kubelet-plugin"
    planted.install({"devicePlugin": {"enabled": False}}, operands)
    planted.node(roles=operands, gpus=None)
    planted.settle(5)
    assert planted.first_broken_link("DRA driver") == "gpus-not-advertised"
    spec = {
        "driver": "gpu.nvidia.com",
        "nodeName": "gpu-1",
        "pool": {"name": "gpu-1", "generation": 1, "resourceSliceCount": 1},
        "devices": [{"name": "gpu-0"}],
    }
    planted.cluster.apply(manifest("resource.k8s.io/v1", "ResourceSlice", "gpu-1", spec=spec))
    assert planted.doctor("--json").json["findings"] == []


def test_gpu_nodes_with_nothing_installed(planted):
    planted.node(roles={}, gpus=None)
    assert planted.first_broken_link() == "operator-missing"


def write_kubeconfig(planted, user, server=None):
    config = planted.api.kubeconfig()
    config["users"][0]["user"] = user
    config["clusters"][0]["cluster"]["server"] = server or planted.api.server
    config["current-context"] = "another"
    path = planted.cluster.folder / f"{planted.namespace}.kubeconfig"
    path.write_text(json.dumps(config))
    return path


def reader(planted, *resources):
    """Logs in, through an exec plugin, as an account that may only list and get these."""
    name = planted.namespace
    rules = [{"apiGroups": ["*"], "resources": list(resources), "verbs": ["get", "list"]}]
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
    }
    planted.cluster.apply(
        manifest("v1", "ServiceAccount", name, "default"),
        manifest("rbac.authorization.k8s.io/v1", "ClusterRole", name, rules=rules),
        manifest("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", name, **binding),
    )
    version = "client.authentication.k8s.io/v1"
    token = planted.cluster.kubectl("create", "token", name).strip()
    credential = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}}
    return write_kubeconfig(
        planted,
        {"exec": {"apiVersion": version, "command": "echo", "args": [json.dumps(credential)]}},
    )


def test_it_needs_to_read_only_and_no_secrets(planted):
    planted.install()
    planted.node()
    planted.settle(5)
    needed = ["nodes", "clusterpolicies", "nvidiadrivers", "daemonsets", "pods"]

    def as_reader(*resources):
        return planted.doctor("--context=sandbox", "--json", kubeconfig=reader(planted, *resources))

    assert (
        as_reader(*needed, "deployments", "events", "namespaces", "resourcequotas").json["findings"]
        == []
    )
    partial = as_reader(*needed)
    assert (partial.returncode, {f["rule"] for f in partial.json["findings"]}) == (
        0,
        {"view-incomplete"},
    )
    refused = as_reader("pods")
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert 'cannot list resource "nodes"' in refused.stderr


@pytest.mark.parametrize(
    ("user", "is_down", "context", "phrase"),
    [
        ({"token": "a"}, True, "sandbox", "cannot be reached"),
        ({"token": "expired"}, False, "sandbox", "rejected the credentials"),
        ({"token": "a"}, False, "absent", "kubeconfig cannot be used"),
        (
            {"exec": {"apiVersion": "v1", "command": "no-such-login"}},
            False,
            "sandbox",
            "login command failed",
        ),
    ],
)
def test_what_stops_it_is_said_in_one_line(planted, user, is_down, context, phrase):
    server = f"https://{LOOPBACK}:{free_ports(1)[0]}" if is_down else None
    done = planted.doctor(
        f"--context={context}", kubeconfig=write_kubeconfig(planted, user, server)
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert phrase in done.stderr


def test_lists_are_read_a_page_at_a_time(planted, monkeypatch):
    for number in range(4):
        planted.node(f"gpu-{number}")
    monkeypatch.setattr(client, "_PAGE_SIZE", 2)
    with client.Reader(str(planted.cluster.kubeconfig)) as cluster:
        assert len(list(cluster.items("/api/v1/nodes"))) == 5


def test_metrics_are_followed_to_prometheus_and_a_marked_node_is_named(planted):
    cluster, own = planted.cluster, planted.namespace
    operands = {**OPERANDS, "dcgm-exporter": EXPORTER}
    planted.install({"dcgmExporter": {"serviceMonitor": {"enabled": True}}}, operands)
    planted.node(roles=operands)
    planted.settle(6)
    cluster.install_crds(crds.SERVICE_MONITOR, crds.PROMETHEUS)
    cluster.apply(manifest("v1", "Namespace", "monitoring"), prometheus(), service(namespace=own))

    def warnings():
        done = planted.doctor("--json").json
        assert done["status"] == "healthy"
        return [it["rule"] for it in done["findings"]]

    try:
        assert warnings() == ["monitor-missing"]
        cluster.apply(monitor(namespace=own, labels={}))
        assert warnings() == ["monitor-not-scraped"]
        cluster.apply(monitor(namespace=own))
        assert warnings() == []
    finally:
        cluster.kubectl("delete", "prometheuses", "--all", "--all-namespaces")
    mark = {"type": "AcceleratedHardwareReady", "status": "False", "reason": "NvidiaXID79Error"}
    conditions = [{"type": "Ready", "status": "True"}, mark]
    planted.api.patch("/api/v1/nodes/gpu-1/status", {"status": {"conditions": conditions}})
    assert planted.first_broken_link("fallen off the bus") == "node-marked-broken"
