"""`doctor` and `import` against a server that is busy, broken, or not an API server at all."""

import copy
import json
import random
import socket
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from gpufleet.cli.main import main
from gpufleet.cluster import client
from gpufleet.cluster.gpus import with_diagnosis
from gpufleet.cluster.snapshot import read_snapshot
from gpufleet.core.diagnosis.diagnose import diagnose
from gpufleet.core.values import merge
from sandbox.processes import LOOPBACK, serving
from support.exporters import EXPORTER, monitor, prometheus, service
from support.snapshots import DRA, DRIVER, LONG_AGO, PLUGIN, USUAL, daemonset, node, pod

OWN = {"name": "gpu-operator", "namespace": "gpu-operator", "creationTimestamp": LONG_AGO}
BUSY = (429, "Too many requests, please try again later.\n")


def healthy():
    """Each answer, by the last part of its path."""
    policy = {"metadata": OWN, "spec": {"driver": {"version": "595.91.07"}}}
    lists = {
        "nodes": [node()],
        "clusterpolicies": [{**policy, "status": {"namespace": "gpu-operator"}}],
        "daemonsets": [*map(daemonset, USUAL)],
        "deployments": [{"metadata": OWN, "status": {"availableReplicas": 1}}],
        "pods": [*map(pod, USUAL)],
    }
    return {kind: {"kind": "List", "metadata": {}, "items": it} for kind, it in lists.items()}


@pytest.fixture
def server(tmp_path, capsys, monkeypatch):
    """An answer is a document, or a status, a body and headers. A list gives them in turn."""
    state = SimpleNamespace(answers=healthy(), asked=[], pauses=[])
    clock = SimpleNamespace(sleep=state.pauses.append, time=time.time)
    monkeypatch.setattr("urllib3.util.retry.time", clock)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.asked.append(kind := urlsplit(self.path).path.rpartition("/")[2])
            answer = state.answers.get(kind, (404, ""))
            if isinstance(answer, list):
                answer = answer.pop(0) if len(answer) > 1 else answer[0]
            status, body, *headers = (
                answer if isinstance(answer, tuple) else (200, json.dumps(answer))
            )
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body.encode())

        do_POST = do_GET  # noqa: N815

        def log_message(self, *_):
            pass

    def run(command="doctor", as_json=True):
        status = main([command, f"--kubeconfig={state.kubeconfig}", *["--json"] * as_json])
        out, err = capsys.readouterr()
        return SimpleNamespace(
            code=status, out=out, err=err, **(json.loads(out) if as_json else {})
        )

    with serving(ThreadingHTTPServer((LOOPBACK, 0), Handler)) as url:
        state.kubeconfig, state.run = tmp_path / "kubeconfig", run
        config = {
            "current-context": "a",
            "clusters": [{"name": "a", "cluster": {"server": url}}],
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        }
        state.kubeconfig.write_text(json.dumps(config))
        yield state


def page(token, *items):
    return {"kind": "NodeList", "metadata": {"continue": token}, "items": list(items)}


@pytest.mark.parametrize(
    ("answer", "phrase"),
    [
        ((200, "<html>Sign in</html>"), "login page"),
        ((302, "", ("Location", "/login")), "login page"),
        ((200, "[" * 100_000), "not as an API server does"),
        ({}, "no list of nodes"),
        ({"message": "ok"}, "no list of nodes"),
        ({"items": [], "total": 0}, "no list of nodes"),
        ({"kind": "Status", "status": "Failure"}, "no list of nodes"),
        ({"kind": "PodList", "items": []}, "no list of nodes"),
        ({"kind": "List", "items": [{"kind": "Pod", **pod(DRIVER)}]}, "no list of nodes"),
        ({"kind": "NodeList", "items": {"a": 1}}, "no list of nodes"),
        (page("", {"metadata": None}, None, 1), "no Node with a name"),
        (page("again", node()), "repeats a page token"),
        ([page("a"), page("b"), page("a")], "repeats a page token"),
        ([page("a", node()), (404, "")], "in the middle of the list"),
        (BUSY, "too many requests"),
    ],
    ids=range(15),
)
def test_what_is_no_list_of_nodes_is_not_called_idle(server, answer, phrase):
    for command in ("doctor", "import"):
        server.answers["nodes"] = copy.copy(answer)
        done = server.run(command)
        assert (done.code, done.err.count("\n")) == (2, 1)
        assert phrase in done.err


def test_a_list_that_never_ends_is_given_up(server, monkeypatch):
    monkeypatch.setattr(client, "_MOST_PAGES", 5)
    server.answers["nodes"] = [page(str(number)) for number in range(50)]
    assert "page after page" in server.run().err


def test_null_is_how_go_writes_nothing(server):
    server.answers["nodes"]["metadata"] = None
    assert server.run().status == "healthy"
    server.answers["nodes"]["items"] = None
    assert server.run().status == "idle"


@pytest.mark.parametrize(
    ("retry_after", "pauses"),
    [
        ("3", [3, 3]),
        ("soon", [1]),
        ("-1", [1]),
        ("Wed, 21 Oct 2015 07:28:00 GMT", [1]),
    ],
)
def test_a_busy_server_is_asked_again_when_it_says(server, retry_after, pauses):
    busy = (*BUSY, ("Retry-After", retry_after))
    server.answers["nodes"] = [busy, busy, server.answers["nodes"]]
    assert (server.run().status, server.pauses) == ("healthy", pauses)


def test_the_waiting_has_an_end(server):
    for kind in ("events", "gpu-operator", "resourcequotas"):
        server.answers[kind] = (*BUSY, ("Retry-After", "3600"))
    assert (server.run().status, sum(server.pauses)) == ("healthy", 18)


@pytest.mark.parametrize("status", [500, 503, 504])
def test_a_failing_server_is_asked_again_only_if_it_says_when(server, status):
    nodes = server.answers["nodes"]
    server.answers["nodes"] = [(status, "{}", ("Retry-After", "2")), nodes]
    assert (server.run().status, server.pauses) == ("healthy", [2])
    server.answers["nodes"] = [(status, "{}"), nodes]
    assert (server.run().code, server.pauses) == (2, [2])


def test_a_dead_server_is_not_waited_for(server):
    with socket.socket() as closed:
        closed.bind((LOOPBACK, 0))
        config = json.loads(server.kubeconfig.read_text())
        config["clusters"][0]["cluster"]["server"] = f"http://{LOOPBACK}:{closed.getsockname()[1]}"
        server.kubeconfig.write_text(json.dumps(config))
        done = server.run()
    assert (done.code, "cannot be reached" in done.err, server.pauses) == (2, True, [])


def test_an_eviction_that_a_budget_refuses_is_not_repeated(server):
    server.answers["eviction"] = (429, '{"message": "budget"}', ("Retry-After", "10"))
    with pytest.raises(client.Rejected, match="budget"):
        client.Writer(str(server.kubeconfig)).create("/eviction", {})
    assert server.asked == ["eviction"]


@pytest.mark.parametrize("answer", [(500, '{"message": "etcd"}'), (502, "<html>"), {"a": 1}])
@pytest.mark.parametrize("kind", ["deployments", "events", "resourcequotas"])
def test_an_optional_read_may_fail(server, kind, answer):
    server.answers[kind] = answer
    done = server.run()
    assert (done.code, [finding["rule"] for finding in done.findings]) == (0, ["view-incomplete"])
    assert f"The {kind} were not read" in done.findings[0]["message"]


@pytest.mark.parametrize(
    ("machine", "info", "phrase"),
    [
        ("Standard_NV36ads_A10_v5", {}, "Standard_NV36ads_A10_v5"),
        ("", {"containerRuntimeVersion": "containerd://1.6.8"}, "1.6.8"),
        ("", {"kernelVersion": "6.8.0-40-lowlatency"}, "lowlatency"),
    ],
)
def test_what_a_node_says_of_its_machine_reaches_the_rules(server, machine, info, phrase):
    labels = {"node.kubernetes.io/instance-type": machine}
    server.answers["nodes"]["items"] = [node(labels=labels, offers=(), **info)]
    server.answers["clusterpolicies"]["items"][0]["spec"] = {
        "cdi": {"enabled": True},
        "driver": {"version": "580", "usePrecompiled": True},
    }
    assert any(phrase in finding["message"] for finding in server.run().findings)


def test_a_malformed_object_is_passed_over_and_mentioned(server):
    server.answers["pods"]["items"].append({"metadata": None})
    done = server.run()
    assert (done.status, [finding["key"] for finding in done.findings]) == ("healthy", ["pods"])


def crashing(name=DRIVER, on="a"):
    return pod(name, on, "CrashLoopBackOff")


def test_one_log_is_read_for_a_pool_whose_nodes_fail_alike(server):
    server.answers["nodes"]["items"] = [node(name, offers=()) for name in "abc"]
    for name in "cba":
        server.answers["pods"]["items"] += [crashing(f"{DRIVER}-{name}", name)]
        server.answers["pods"]["items"] += [pod(other, name) for other in USUAL]
    server.answers["log"] = (200, "Key was rejected by service")
    assert "Secure Boot" in server.run().findings[0]["message"]
    assert server.asked.count("log") == 1
    server.answers["log"] = (403, "{}")
    (finding,) = server.run().findings
    assert "Its log could not be read." in finding["message"]


def test_a_failed_probe_does_not_stand_in_for_the_log(server):
    server.answers["nodes"]["items"] = [node(offers=())]
    failing = crashing(PLUGIN)
    failing["status"]["containerStatuses"][0]["lastState"] = {"terminated": {"exitCode": 1}}
    server.answers["pods"]["items"][-1] = failing
    probe = {"reason": "Unhealthy", "message": "Startup probe failed: No devices were found"}
    event = {"involvedObject": {"name": PLUGIN}, **probe}
    server.answers["events"] = {"kind": "EventList", "items": [event]}
    server.answers["log"] = (200, "GPU has fallen off the bus")
    assert "off the bus" in server.run().findings[0]["message"]


MIG_FAILED = {"nvidia.com/mig.config": "mine", "nvidia.com/mig.config.state": "failed"}
TWO_LAYOUTS = "selected mig-config not present\nUpdating to MIG config: mine\nnon MIG-capable GPU"


@pytest.mark.parametrize(
    ("ailing", "log", "rule", "phrase"),
    [
        (
            merge(node(), {"status": {"capacity": {"nvidia.com/gpu": "8"}}}),
            "too many open files\nXidCriticalError: Xid=79 on Device=GPU-a",
            "gpus-missing",
            "Xid 79",
        ),
        (
            node(offers=()),
            "Incompatible strategy detected auto\nNo devices found. Waiting indefinitely.",
            "gpus-not-advertised",
            "did not reach the container",
        ),
        (node(labels=MIG_FAILED), TWO_LAYOUTS, "mig-config-failed", "does not support MIG"),
    ],
)
def test_a_ready_pod_whose_work_has_failed_is_asked_why(server, ailing, log, rule, phrase):
    server.answers["pods"]["items"] += [pod("nvidia-mig-manager"), pod(PLUGIN, "cpu")]
    server.answers["nodes"]["items"].append({"metadata": {"name": "cpu"}})
    server.answers["log"] = (200, log)
    assert (server.run().status, server.asked.count("log")) == ("healthy", 0)
    server.answers["nodes"]["items"][0] = ailing
    (finding,) = (it for it in server.run().findings if it["rule"] == rule)
    assert phrase in finding["message"]
    assert server.asked.count("log") == 1


def test_a_clusters_words_stay_text_in_the_terminal(server):
    ready = {"type": "Ready", "status": "False", "message": "\x1b[2J[/bold]\nerror [forged]\ud800"}
    server.answers["nodes"]["items"][0]["status"]["conditions"] = [ready]
    assert "\\x1b[2J[/bold] error [forged]\\ud800" in " ".join(
        server.run(as_json=False).out.split()
    )


def eventful():
    """A cluster in which `doctor` reads every kind, and looks at most fields."""
    answers = healthy()
    ended = {"terminated": {"reason": "Error", "exitCode": 1, "message": "a"}}
    container = {"name": "c", "image": "a", "resources": {"limits": {"memory": "1Gi"}}}
    field = {"key": "metadata.name", "operator": "In", "values": ["a"]}
    required = {"nodeSelectorTerms": [{"matchFields": [field], "matchExpressions": [field]}]}
    spec = {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}},
        "tolerations": [{"key": "team", "operator": "Exists"}],
        "containers": [container],
    }
    broken = merge(crashing(on=None), {"spec": spec})
    broken["status"]["containerStatuses"][0]["lastState"] = ended
    facts = {"node.kubernetes.io/instance-type": "p5.48xlarge", "nvidia.com/gpu.count": "8"}
    info = {
        "kubeletVersion": "v1.34.1",
        "containerRuntimeVersion": "containerd://2.1.4",
        "kernelVersion": "6.8.0-1-aws",
    }
    answers["nodes"]["items"] += [
        merge(
            node("b", facts, taint="team", **info),
            {"status": {"capacity": {"nvidia.com/gpu": "8"}}},
        ),
        node("vm", {"nvidia.com/gpu.workload.config": "vm-passthrough"}, ["GA102GL_A10"]),
    ]
    stuck = node("stuck", {"nvidia.com/gpu-driver-upgrade-state": "upgrade-failed"})
    managed = [{"manager": "gpu-operator", "fieldsV1": {"f:spec": {"f:unschedulable": {}}}}]
    cordon = {"metadata": {"managedFields": managed}, "spec": {"unschedulable": True}}
    answers["nodes"]["items"].append(merge(stuck, cordon))
    work = {
        "nodeName": "stuck",
        "containers": [{"resources": {"limits": {"nvidia.com/gpu": "1"}}}],
        "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],
    }
    owned = {**OWN, "ownerReferences": [{"kind": "Job", "controller": True}]}
    answers["pods"]["items"] += [broken, {"metadata": owned, "spec": work}]
    answers["daemonsets"]["items"].append(daemonset(DRA, **spec))
    answers["clusterpolicies"]["items"][0]["spec"] |= {
        "devicePlugin": {"config": {"name": "sharing", "default": "a"}},
        "sandboxWorkloads": {"enabled": True},
        "toolkit": {"env": [{"name": "A", "value": "b"}]},
        "daemonsets": {"tolerations": spec["tolerations"]},
    }
    devices = {"permittedHostDevices": {"pciHostDevices": [{"resourceName": "nvidia.com/a"}]}}
    event = {"involvedObject": {"name": DRIVER}, "message": "a", "lastTimestamp": LONG_AGO}
    lists = {
        "nvidiadrivers": [{"metadata": OWN, "spec": {"nodeSelector": {"a": "b"}, "version": "1"}}],
        "kubevirts": [{"spec": {"configuration": devices}}],
        "events": [event, event],
        "poddisruptionbudgets": [
            {"metadata": OWN, "spec": {"selector": {"matchExpressions": [field]}}}
        ],
        "resourceslices": [{"spec": {"nodeName": "a", "devices": [{}]}}],
    }
    return (
        answers
        | {kind: {"kind": "List", "items": it} for kind, it in lists.items()}
        | {
            "resource.k8s.io": {"preferredVersion": {"groupVersion": "resource.k8s.io/v1"}},
            "gpu-operator": {"metadata": {**OWN, "labels": {"a": "b"}}},
            "sharing": {"data": {"a": "version: v1"}},
        }
    )


def places_in(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places_in(item)


class Canned(client.Reader):
    """Answers without HTTP, which would take most of the time."""

    def __init__(self, answers):
        self._answers, self._settings = answers, SimpleNamespace(host="server")

    def get(self, path, **_):
        answer = self._answers.get(path.rpartition("/")[2])
        return answer if isinstance(answer, dict) else None

    def log(self, *_, **__):
        return ""


def test_no_null_or_wrongly_typed_field_gives_a_traceback():
    chance, text, diagnosed = random.Random(13), json.dumps(eventful()), 0
    wrong = [
        None,
        None,
        7,
        1.5,
        True,
        "",
        "text",
        [],
        [None],
        ["a"],
        [{}],
        {},
        {"a": None},
        {"a": []},
    ]
    for _ in range(rounds := 600):
        answers = json.loads(text)
        for holder, key in chance.sample(list(places_in(answers)), 4):
            holder[key] = copy.deepcopy(chance.choice(wrong))
        try:
            snapshot = read_snapshot(Canned(answers))
        except client.Unreadable:
            continue
        diagnosed += bool(diagnose(snapshot).pools)
    assert diagnosed > rounds * 0.8


def test_without_permission_to_list_all_pods_it_counts_no_gpus_and_still_diagnoses(server):
    forbidden = (403, json.dumps({"message": "pods is forbidden"}))
    server.answers["pods"] = [server.answers["pods"], {"kind": "List", "items": []}, forbidden]
    done = server.run(as_json=False)
    assert (done.code, done.out.splitlines()[3].split()[-6:]) == (
        0,
        ["1", "of", "1", "?", "?", "?"],
    )
    assert "The GPUs in use cannot be counted. A permission is missing" in done.out


FORBIDDEN = (403, json.dumps({"message": "not for you"}))


def with_metrics(server, **lists):
    template = {"spec": {"template": {"metadata": {"labels": {"app": EXPORTER}}}}}
    server.answers["daemonsets"]["items"].append(merge(daemonset(EXPORTER), template))
    server.answers["pods"]["items"].append(pod(EXPORTER))
    usual = {"prometheuses": [prometheus()], "services": [service()]}
    for kind, items in (usual | {"servicemonitors": [monitor(labels={})]} | lists).items():
        server.answers[kind] = {"kind": "List", "items": items}


def rules_of(done):
    return [finding["rule"] for finding in done.findings]


def test_without_a_prometheus_no_monitor_is_read_and_no_permission_is_needed(server):
    server.answers |= {"prometheuses": FORBIDDEN, "prometheusagents": FORBIDDEN}
    assert server.run().findings == []
    assert not {"servicemonitors", "podmonitors", "services"} & {*server.asked}


@pytest.mark.parametrize("kind", ["prometheuses", "servicemonitors", "podmonitors", "services"])
def test_a_forbidden_part_of_the_metrics_chain_is_named_and_not_guessed(server, kind):
    with_metrics(server)
    assert rules_of(server.run()) == ["monitor-not-scraped"]
    server.answers |= {kind: FORBIDDEN, "v1": {"resources": [{"name": kind}]}}
    assert rules_of(server.run()) == ["view-incomplete"]


@pytest.mark.parametrize(
    "lists",
    [
        {"prometheuses": [prometheus(serviceMonitorSelector={"matchExpressions": [{"key": 1}]})]},
        {"prometheuses": [prometheus(serviceMonitorNamespaceSelector="all")]},
        {"servicemonitors": [monitor(endpoints=[{"path": 1}, 2], namespaceSelector=[]), 3]},
        {"services": [service(selector=["app"], ports={})]},
    ],
)
def test_a_malformed_part_of_the_metrics_chain_is_named_and_not_guessed(server, lists):
    with_metrics(server, **lists)
    assert rules_of(server.run()) == ["view-incomplete"]


def test_an_update_that_waits_for_gpus_is_told_of_the_agents_mark(server):
    marked = node(offers=())
    mark = {"type": "AcceleratedHardwareReady", "status": "False", "reason": "NvidiaXID79Error"}
    marked["status"]["conditions"].append(mark)
    with client.Reader(str(server.kubeconfig)) as reader:
        message, _ = with_diagnosis(reader, [marked], "No GPU.")
    assert "Likely cause [node-marked-broken]" in message
    assert "fallen off the bus" in message


def test_a_gpu_pod_in_the_operators_namespace_is_counted_once(server):
    container = {"name": "main", "resources": {"limits": {"nvidia.com/gpu": "1"}}}
    server.answers["pods"]["items"].append(merge(pod("job"), {"spec": {"containers": [container]}}))
    assert "1 of 1 1 0" in " ".join(server.run(as_json=False).out.split())
