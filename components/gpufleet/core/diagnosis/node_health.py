"""What EKS's node monitoring agent says about a node, and what EKS's repair makes of it."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from gpufleet.core.diagnosis.causes import quoted
from gpufleet.core.diagnosis.evidence import Evidence, Running, broken
from gpufleet.core.diagnosis.snapshot import Snapshot
from gpufleet.core.kube import affinity
from gpufleet.core.kube.commands import ON_CLUSTER
from gpufleet.core.kube.objects import Object, labels_of, name_of
from gpufleet.core.rules.base import Violation
from gpufleet.core.text import listed
from gpufleet.core.values import lookup

_HARDWARE = "AcceleratedHardwareReady"
_MINUTES_TO_REPAIR = {
    _HARDWARE: 10,
    **dict.fromkeys(
        ("ContainerRuntimeReady", "KernelReady", "NetworkingReady", "StorageReady"), 30
    ),
}
_NO_DCGM = "DCGMError"
_XID = re.compile(r"\bXID-(\d{1,4})\b|NvidiaXID(\d{1,4})")
# The codes that the agent takes to be fatal.
_XIDS = {
    46: "the GPU has stopped processing",
    48: "the GPU's memory had a double-bit error",
    54: "the GPU's auxiliary power is not connected",
    62: "a microcontroller in the GPU has halted",
    63: "the GPU is remapping faulty memory",
    64: "the GPU failed to remap faulty memory",
    74: "an NVLink had an error",
    79: "the GPU has fallen off the bus",
    95: "a memory error could not be contained",
    109: "a context switch timed out",
    110: "the GPU had a security fault",
    119: "the GPU's system processor did not answer in time",
    120: "the GPU's system processor had an error",
    136: "a link could not be trained",
    140: "the GPU could not recover from a memory error",
    142: "a video encoder has failed",
    143: "the GPU failed to initialise",
    151: "a key for confidential computing could not be rotated",
    155: "the NVLink software reported an error",
    156: "the GPU is retiring one of its parts",
    158: "the GPU had a fatal timeout",
}


def marks(case: Evidence) -> Iterator[Violation]:
    """Yields one fault for all the agent's conditions that are false."""
    found = [
        it
        for it in lookup(case.node, "status.conditions", ())
        if it.get("type") in _MINUTES_TO_REPAIR and it.get("status") == "False"
    ]
    if not found:
        return
    found.sort(key=lambda it: it["type"] != _HARDWARE)
    said = " ".join(map(_described, found))
    message = f"EKS's node monitoring agent has marked it as broken. {said} {_repair(case, found)}"
    if [it.get("reason") for it in found] == [_NO_DCGM] and not _XID.search(said):
        # A driver that fails takes DCGM with it, and is then the better explanation.
        is_effect = any(pod.failure and case.needs(pod.role) for pod in case.pods)
        yield broken(message, _fix_for_dcgm(case), certain=not is_effect)
    else:
        drain = f"kubectl drain {case.name} --ignore-daemonsets {ON_CLUSTER}"
        then = "Unless EKS repairs it, reboot the node, and replace it if the fault returns."
        yield broken(message, f"{then} To move its work off first, which evicts it, run: {drain}")


def _described(condition: Object) -> str:
    reason, said = condition.get("reason", ""), condition.get("message", "")
    text = f"{condition['type']} is False" + (f" ({reason})" if reason else "")
    text += f": {quoted(said.rstrip('.'))}." if said else "."
    codes = dict.fromkeys(int(a or b) for a, b in _XID.findall(f"{reason} {said}"))
    meanings = (f" Xid {it} means that {_XIDS[it]}." for it in codes if it in _XIDS)
    return text + "".join(meanings)


def _repair(case: Evidence, found: Sequence[Object]) -> str:
    """Says what repair does by default. A cluster does not show whether it is turned on."""
    first = min(found, key=lambda it: _due(it, case.snapshot))
    minutes, due = _MINUTES_TO_REPAIR[first["type"]], _due(first, case.snapshot)
    if case.label("eks.amazonaws.com/compute-type") == "auto":
        who = "EKS Auto Mode replaces the node"
    elif case.label("karpenter.sh/nodepool"):
        who = "If Karpenter's NodeRepair gate is on, it replaces the node"
    elif case.label("eks.amazonaws.com/nodegroup"):
        action = "reboots or replaces" if first["type"] == _HARDWARE else "replaces"
        who = f"If the node group has node repair on, EKS {action} the node"
    else:
        return "EKS repairs only the nodes of managed node groups, Karpenter and Auto Mode."
    text = f"{who} {minutes} minutes after the mark"
    if not first.get("lastTransitionTime"):
        return f"{text}."
    if due > case.snapshot.now:
        return f"{text}, at about {due:%H:%M} UTC."
    return (
        f"{text}. That time has passed, so repair is under way, is off, or has paused because "
        "over a fifth of the pool is unhealthy."
    )


def _due(condition: Object, snapshot: Snapshot) -> datetime:
    now, since = snapshot.now, condition.get("lastTransitionTime")
    # The limits keep a malformed date from overflowing.
    marked = min(max(datetime.fromisoformat(since), now - timedelta(1)), now) if since else now
    return marked.astimezone(UTC) + timedelta(minutes=_MINUTES_TO_REPAIR[condition["type"]])


def _fix_for_dcgm(case: Evidence) -> str:
    """The agent also says DCGMError when its own DCGM is not on the node, whose GPUs are well."""
    start = "The agent cannot reach DCGM, so the GPUs may be healthy."
    end = "Then restart the agent's pod on the node, which clears the mark."
    servers = (it for it in case.snapshot.other_daemonsets if name_of(it) == "dcgm-server")
    step = "See that the agent's dcgm-server pod runs there, and that its host port 5555 works."
    for server in map(Running.of, servers):
        if taints := case.blocking(server):
            step = f"Tolerate {listed(taints)} in the add-on's dcgmAgent.tolerations."
        elif not affinity.selects(server.pod_spec, labels_of(case.node), case.name):
            step = f"Have the add-on's dcgmAgent.affinity select the node, as {server} does not."
    return f"{start} {step} {end}"
