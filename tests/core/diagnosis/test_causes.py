"""The cause of a pod's failure is named, and nothing else is taken for one."""

import pytest

from gpufleet.core.diagnosis import known_messages
from gpufleet.core.values import merge
from support.snapshots import (
    DRIVER,
    JUST_NOW,
    NFD,
    PLUGIN,
    VALIDATOR,
    assert_healthy,
    examine,
    node,
    pod,
    without,
)

IMAGE = "nvcr.io/nvidia/driver:595.91.07-debian12"
OF_DRIVER = ("gpu-operator", DRIVER)
# A message in the form that its program gives it, and words that the finding must have.
MESSAGES = [
    ('secret "licence" not found', "Secret licence does not exist"),
    ('configmap "repos" not found', "ConfigMap repos does not exist"),
    ("couldn't find key TOKEN in Secret gpu-operator/env", "TOKEN is not in the Secret"),
    ("configmap references non-existent config key: gridd.conf", "lacks the key gridd.conf"),
    ("specified config shared does not exist", "no entry shared"),
    ("modprobe: ERROR: could not insert 'nvidia': Key was rejected by service", "Secure Boot"),
    (
        "NVRM: The NVIDIA vGPU 0:31:0.0\nNVRM: installed in this system is not supported by open\n"
        "NVRM: nvidia.ko.",
        "GRID",
    ),
    ("cannot find match for compatible vgpu driver from available list", "host's vGPU"),
    ("NVRM: installed in this system requires use of the NVIDIA open kernel modules.", "to open"),
    ("NVRM: installed in this system is not supported by open\nNVRM: nvidia.ko", "to proprietary"),
    ("NVRM:  supported through the NVIDIA 580.xx Legacy drivers.", "last branch is 580"),
    ("NVRM: installed in this system is not supported by the\nNVRM: NVIDIA 570 driver", "guest"),
    ("ERROR: The Nouveau kernel driver is currently in use by your system.", "Blacklist nouveau"),
    ("NVRM: GPU 0000:01:00.0 is already bound to vfio-pci.", "bound to vfio-pci"),
    ("NVRM: The NVIDIA probe routine was not called for 1 device(s).", "lspci -k"),
    ("modprobe: ERROR: could not insert 'nvidia': Permission denied", "SELinux"),
    ("modprobe: ERROR: could not insert 'nvidia_peermem': Invalid argument", "DMA-BUF"),
    ("modprobe: ERROR: could not insert 'nvidia': Exec format error", "another kernel"),
    ("modprobe: ERROR: could not insert 'nvidia': No such device", "no GPU that it can take"),
    ("cc: fatal error: Killed signal terminated program cc1\nmake: *** [m] Error 2", "memory"),
    ("unable to load containerd config: failed to load config", "runtime's configuration"),
    ("unable to finalize config: unable to parse config file: unknown version", "is not valid"),
    ("error waiting for MPS daemon: error checking MPS daemon health", "MPS control daemon"),
    ("could not find DCGM field; err: unknown ExporterCounter field", "list of metrics"),
    ("No devices found. Waiting indefinitely.", "finds no GPU"),
    ("failed to validate the driver, retrying after 5 seconds", "waits for a driver"),
    ("Waiting for MOFED to be installed...", "useHostMofed"),
    ("Could not unload NVIDIA driver kernel modules, driver is in use", "still uses it"),
    ("Temporary failure resolving 'a.example'\nCould not resolve Linux kernel version", "proxy"),
    ("FATAL: RHEL entitlement may be improperly deployed.", "entitlement"),
    ("Could not resolve Linux kernel version", "kernel headers"),
    ("E: Unable to locate package linux-headers-6.8.0-31-generic", "kernel headers"),
    ("cc: error: unrecognized command-line option '-fx'\nmake: *** [m] Error 2", "compiler"),
    ("make[2]: *** [scripts/Makefile.build:243: nv.o] Error 1", "does not compile"),
    ("NVRM: Xid (PCI:0000:ca:00): 79, GPU has fallen off the bus.", "off the bus"),
    ("WARNING: infoROM is corrupted at gpu 0000:0B:00.0", "Replace the GPU"),
    ("XidCriticalError: Xid=48 on Device=GPU-e3; marking device as unhealthy.", "Xid 48"),
    ("nvidia-container-cli: initialization error: driver rpc error: timed out", "dmesg"),
    ("fabric manager NVIDIA GPU driver interface version 1 don't match with 2", "exactly"),
    (
        "Failed to allocate device vector A (error code system not yet initialized)!",
        "fabric manager",
    ),
    ("Failed to initialize NVML: Driver/library version mismatch", "different driver versions"),
    ("requirement error: unsatisfied condition: cuda>=13.0", "too old"),
    ("initialization error: nvml error: driver not loaded: unknown", "No NVIDIA driver"),
    ("error creating symlink creator: failed", "DISABLE_DEV_CHAR_SYMLINK_CREATION"),
    (
        'failed to get sandbox runtime: no runtime for "nvidia" is configured',
        "handler named nvidia",
    ),
    ("failed to find runtime handler nvidia from runtime list", "handler named nvidia"),
    ("unresolvable CDI devices management.nvidia.com/gpu=all: unknown", "CDI specification"),
    ("unable to dial: dial unix /runtime/sock-dir/containerd.sock", "CONTAINERD_SOCKET"),
    ('exec: \\"nvidia-smi\\": executable file not found in $PATH', "did not reach the container"),
    ("Failed to initialize NVML: Unknown Error", "device files"),
    ("libc.so.6: version `GLIBC_2.27' not found", "C library"),
    ("exec /usr/bin/nvidia-validator: exec format error", "architecture"),
    ("invalid MIG configuration: more than one MIG device type present on node", "to mixed"),
    ("using --mig-strategy=mixed is not supported with MPS", "time slicing"),
    ("device not bound to 'vfio-pci'; device: 0000:01:00.0", "IOMMU"),
    ("Error connecting to nv-hostengine: Host engine connection invalid", "5555"),
    ("failed to create FS watcher: too many open files", "fs.inotify.max_user_instances"),
    ("nv.c: No space left on device\nmake: *** [m] Error 2", "disk is full"),
    ("mkdir /usr/local/nvidia: read-only file system", "create /usr/local/nvidia"),
    ('failed to setup network for sandbox "ab"', "CNI"),
]
PULLS = [
    ("couldn't parse image name: invalid reference format", "name is not valid"),
    ("ErrImageNeverPull", "pull policy is Never"),
    ("no match for platform in manifest: not found", "architecture"),
    ("unexpected status: 429 Too Many Requests", "rate limit"),
    ("tls: failed to verify certificate: x509: unknown authority", "does not trust"),
    ("dial tcp: lookup registry.example: no such host", "cannot reach"),
    ("failed to authorize: 401 Unauthorized", "refused access"),
    (f'code = NotFound desc = failed to resolve reference "{IMAGE}": not found', "not found in"),
    ("failed to extract layer: no space left on device", "disk is full"),
]


def failing(name=DRIVER, why="CrashLoopBackOff", says="", limit=None, **last):
    """:param last: How its container last ended."""
    state = {"waiting": {"reason": why, "message": says}}
    status = {"name": "c", "image": IMAGE, "state": state}
    status |= {"lastState": {"terminated": {"exitCode": 1, **last}}} if last else {}
    spec = {"name": "c", "resources": {"limits": {"memory": limit} if limit else {}}}
    changes = {"spec": {"containers": [spec]}, "status": {"containerStatuses": [status]}}
    return merge(pod(name, waiting="yes"), changes)


def said(*broken, of=None, **more):
    """The one finding, with its fix, when these pods stand in for their healthy namesakes."""
    pods = [*broken, *map(pod, without(*(item["metadata"]["name"] for item in broken)))]
    (finding,) = examine(of or node(offers=()), pods=pods, **more).findings
    return f"{finding.severity} {finding.rule} {finding.message} {finding.fix}"


@pytest.mark.parametrize(("message", "phrase"), MESSAGES)
def test_a_known_message_is_explained_from_the_status_or_the_log(message, phrase):
    logs = {("gpu-operator", PLUGIN): f"one\n{message}\ntwo"}
    assert phrase in said(failing(PLUGIN, exitCode=1), logs=logs)
    assert phrase in said(failing(PLUGIN, why="CreateContainerError", says=message))
    assert phrase in said(failing(PLUGIN, message=message))


@pytest.mark.parametrize(("message", "phrase"), PULLS)
def test_an_image_is_named_with_the_reason_from_the_status_or_an_event(message, phrase):
    events = {OF_DRIVER: [("Failed", f"Failed to pull image: {message}"), ("Failed", "Error")]}
    backing_off = failing(why="ImagePullBackOff", says=f'Back-off pulling image "{IMAGE}"')
    for text in (
        said(failing(why="ErrImagePull", says=message)),
        said(backing_off, pod_events=events),
    ):
        assert f"The image {IMAGE} cannot be pulled" in text
        assert phrase in text


@pytest.mark.parametrize(
    ("table", "examples"),
    [(known_messages.OF_CONTAINERS, MESSAGES), (known_messages.OF_PULLS, PULLS)],
)
def test_no_row_is_hidden_by_an_earlier_one(table, examples):
    fixes = {known_messages.recognised(text, table)[:2] for text, _ in examples}
    assert len(fixes) == len(table)


def test_out_of_memory_names_the_limit():
    def killed(limit):
        return said(failing(limit=limit, exitCode=137, reason="OOMKilled"))

    assert "(OOMKilled), at its limit of 128Mi" in killed("128Mi")
    assert "no limit of its own" in killed(None)


def test_an_eviction_is_named_until_the_pod_is_replaced():
    status = {
        "phase": "Failed",
        "reason": "Evicted",
        "message": "low on resource: ephemeral-storage.",
    }
    evicted = merge(failing(why="ContainerStatusUnknown"), {"status": status})
    assert 'evicted. The kubelet says: "low on resource: ephemeral-storage."' in said(evicted)
    assert_healthy(examine(node(), pods=[evicted, *map(pod, without())]))


def test_the_schedulers_reason_is_named():
    message = "0/9 nodes are available: 1 Insufficient memory, 8 node(s) didn't match."
    status = {"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]}
    text = said(merge(pod(DRIVER), {"status": status}))
    assert text.startswith("error operand-not-scheduled")
    assert "too little memory" in text


def test_an_event_explains_only_a_pod_that_has_not_started():
    events = {OF_DRIVER: [("FailedMount", 'SetUp failed for volume "a" : secret "b" not found')]}
    assert "Secret b" in said(pod(DRIVER, waiting="PodInitializing"), pod_events=events)
    assert "Secret" not in said(failing(exitCode=1), pod_events=events)


def test_a_missing_handler_is_no_error_while_the_toolkit_may_yet_add_it():
    events = {
        ("gpu-operator", PLUGIN): [
            ("FailedCreatePodSandBox", 'no runtime for "nvidia" is configured')
        ]
    }
    starting = pod(PLUGIN, waiting="PodInitializing", since=JUST_NOW)
    assert said(starting, pod_events=events).startswith("warning")


def test_the_installers_guess_at_nouveau_is_no_cause():
    log = "Unable to load the kernel module, or if another driver, such as nouveau, is present"
    text = said(failing(exitCode=1), logs={OF_DRIVER: f"--no-nouveau-check\n{log}"})
    assert "nouveau" not in text
    assert f"exited with code 1. Run: kubectl logs -n gpu-operator {DRIVER} -c c" in text


def test_an_unknown_message_is_quoted_briefly_on_one_line_without_logins():
    message = (
        "x" * 5000 + "\nerror [forged]\nhttps://me:hunter2@proxy.example/a?token=hunter2 failed"
    )
    text = said(failing(why="RunContainerError", says=message))
    assert 'error [forged] https://proxy.example/a failed"' in text
    assert len(text) < 600


@pytest.mark.parametrize(
    "log",
    [
        "hunter2 exec format error hunter2",
        "make: *** [hunter2] Error 2",
        "Found an NVIDIA vGPU device\n+ login hunter2\nThis is not supported",
        "unable to start hunter2 fabric manager",
    ],
)
def test_nothing_but_the_known_words_is_quoted_from_a_log(log):
    text = said(failing(exitCode=1), logs={OF_DRIVER: log})
    assert "Its log says" in text
    assert "hunter2" not in text


@pytest.mark.parametrize(
    "words",
    [
        "+ PRO_TOKEN=hunter2",
        "NGC_API_KEY='a hunter2'",
        '{"password": "a hunter2"}',
        "Authorization: Bearer hunter2hunter2hunter2",
    ],
)
def test_a_last_message_is_quoted_without_what_it_calls_a_secret(words):
    text = said(failing(message=f"{words} and then it failed"))
    assert "and then it failed" in text
    assert "hunter2" not in text


@pytest.mark.parametrize(
    "log",
    [
        "Stopping NVIDIA fabric manager daemon...\nFailed to do something else",
        "Starting NVIDIA fabric manager daemon...\nThe checksum does not match",
        "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.",
    ],
)
def test_what_a_driver_says_after_any_failure_is_no_cause(log):
    events = {OF_DRIVER: [("Unhealthy", f"Startup probe failed: {log}")]}
    text = said(failing(exitCode=137), logs={OF_DRIVER: log}, pod_events=events)
    assert "code 137. Its startup probe has failed. Run: kubectl logs" in text


def test_the_validators_test_pod_explains_the_validator():
    workload = failing("nvidia-cuda-validator-x7k2p", exitCode=1)
    logs = {("gpu-operator", "nvidia-cuda-validator-x7k2p"): "system not yet initialized"}
    assert "fabric manager" in said(failing(VALIDATOR, exitCode=1), workload, logs=logs)


def test_the_operators_own_pod_explains_its_deployment():
    deployment = {"metadata": {"name": "gpu-operator", "namespace": "gpu-operator"}}
    own = failing("gpu-operator-568c7ff7f6-chg5b", why="ErrImagePull", says="not found")
    text = said(own, of=node(), operators=[deployment])
    assert text.startswith("error operator-not-running")
    assert IMAGE in text


def test_the_nfd_master_explains_a_node_without_labels():
    master = failing(NFD.replace("worker", "master-5d9-"), why="ErrImagePull")
    text = said(master, of=node(offers=(), found=False))
    assert text.startswith("error not-discovered")
    assert IMAGE in text
