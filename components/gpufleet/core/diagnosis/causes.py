"""Why a pod does not run, from its status, its events and the end of its log."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gpufleet.core.diagnosis import known_messages
from gpufleet.core.diagnosis.known_messages import Known, recognised
from gpufleet.core.diagnosis.pods import Container, Pod
from gpufleet.core.diagnosis.snapshot import Snapshot
from gpufleet.core.kube.commands import ON_CLUSTER
from gpufleet.core.secret_texts import quotable

_LONGEST_QUOTE = 300
_LONGEST_READ = 20_000
_PULL_FAILURES = re.compile("ErrImage|ImagePull|ImageInspect|InvalidImageName|RegistryUnavailable")
# Once a container has been tried, these are history.
_BEFORE_ANY_CONTAINER = ("FailedCreatePodSandBox", "FailedMount", "NetworkNotReady")

# The MIG manager's log also holds the failures of earlier layouts.
_NEW_ATTEMPT = "Updating to MIG config:"


class Cause(NamedTuple):
    text: str
    """Whole sentences, or nothing if the cluster says nothing."""
    fix: str
    is_known: bool = True
    """False if the text only quotes the cluster."""


def quoted(text: str) -> str:
    """A cluster's words on one line, without logins and tokens. The end says most."""
    text = quotable(" ".join(text[-_LONGEST_READ:].split()))
    return f'"{text}"' if len(text) <= _LONGEST_QUOTE else f'"...{text[-_LONGEST_QUOTE:]}"'


def cause_of(pod: Pod, snapshot: Snapshot) -> Cause:
    look = f"Run: kubectl describe pod -n {pod.namespace} {pod.name} {ON_CLUSTER}"
    if pod.unschedulable is not None:
        match = recognised(pod.unschedulable, known_messages.OF_THE_SCHEDULER)
        said = f"The scheduler says: {quoted(pod.unschedulable)}"
        return Cause(f"{match.cause} {said}", match.fix) if match else Cause(said, look)
    if pod.ended is not None:
        return _given_up(pod, look)
    events = snapshot.pod_events.get((pod.namespace, pod.name), ())
    container = pod.container
    if container is None:
        held = [message for reason, message in events if reason in _BEFORE_ANY_CONTAINER]
        fallback = f"Its last event says: {quoted(held[-1])}" if held else ""
        return _in_messages(held[-1:], pod) or Cause(fallback, look, is_known=False)
    if _PULL_FAILURES.match(container.reason or ""):
        pulls = [text for _, text in reversed(events) if text.startswith("Failed to pull")]
        return _not_pulled(container, pulls, look)
    if container.last_exit.get("reason") == "OOMKilled":
        return _out_of_memory(container)
    probes = [message for reason, message in events if reason == "Unhealthy"]
    # A driver's probe fails all the while that the driver is being built.
    probed = probes[-1:] if container.last_exit or not snapshot.is_recent(pod.changed) else []
    said_last = [container.message, container.last_exit.get("message", "")]
    return (
        _in_messages(said_last, pod)
        or in_log(pod, snapshot)
        or _in_messages(probed, pod)
        or _unexplained(pod, container, snapshot, probed)
    )


def in_log(
    pod: Pod, snapshot: Snapshot, table: Sequence[Known] = known_messages.OF_CONTAINERS
) -> Cause | None:
    """Quotes only the words that are known, because a log can hold secrets."""
    log = snapshot.logs.get((pod.namespace, pod.name)) or ""
    latest = log.rpartition(_NEW_ATTEMPT)[2]
    match = recognised(latest[-_LONGEST_READ:], table, pod.role)
    return match and Cause(f"{match.cause} Its log says: {quoted(match.words)}", match.fix)


def _in_messages(messages: list[str], pod: Pod) -> Cause | None:
    text = " ".join(messages)[-_LONGEST_READ:]
    match = recognised(text, known_messages.OF_CONTAINERS, pod.role)
    return match and Cause(f"{match.cause} It reports: {quoted(match.words)}", match.fix)


def _given_up(pod: Pod, look: str) -> Cause:
    said = f" The kubelet says: {quoted(pod.ended)}" if pod.ended else ""
    if pod.failure == "Evicted":
        fix = "Free what the node lacks, or give it more. A driver's build needs disk and memory."
        return Cause(f"It was evicted.{said}", fix)
    return Cause(said.strip(), look)


def _not_pulled(container: Container, events: list[str], look: str) -> Cause:
    image = container.image or "".join(re.findall(r'image "(\S+?)"', container.message)[:1])
    subject = f"The image {image}".strip()
    # In a back-off, an older kubelet's status no longer says why, but its events do.
    for text in (f"{container.reason} {container.message}", *events):
        # A word in the image's own name, such as "denied", is no reason.
        words = text[-_LONGEST_READ:].replace(image, "") if image else text[-_LONGEST_READ:]
        if match := recognised(words, known_messages.OF_PULLS):
            said = f"It reports: {quoted(match.words)}"
            return Cause(f"{subject} cannot be pulled: {match.cause}. {said}", match.fix)
    last = events[0] if events else container.message
    said = f" It reports: {quoted(last)}" if last and not last.startswith("Back-off") else ""
    return Cause(f"{subject} cannot be pulled.{said}", look)


def _out_of_memory(container: Container) -> Cause:
    killed = f"Its container {container.name} ran out of memory (OOMKilled)"
    if container.memory_limit:
        fix = "Raise or remove resources.limits.memory in that component's values."
        return Cause(f"{killed}, at its limit of {container.memory_limit}.", fix)
    fix = "Free memory on the node, and check the limits of the pod and of its namespace."
    return Cause(f"{killed}, though it has no limit of its own.", fix)


def _unexplained(pod: Pod, container: Container, snapshot: Snapshot, probed: list[str]) -> Cause:
    code = container.last_exit.get("exitCode")
    sentences = [f"It exited with code {code}."] if code else []
    waits = "" if container.reason == "CrashLoopBackOff" else container.message
    if message := container.last_exit.get("message") or waits:
        sentences.append(f"Its last message is: {quoted(message)}")
    elif snapshot.logs.get((pod.namespace, pod.name), "") is None:
        sentences.append("Its log could not be read.")
    # A probe's own output is left out, as a log's is.
    if probe := re.match(r"(Startup|Liveness|Readiness) probe", "".join(probed)):
        sentences.append(f"Its {probe[0].lower()} has failed.")
    previous = " --previous" if container.has_restarted else ""
    where = f"-n {pod.namespace} {pod.name} -c {container.name}"
    fix = f"Run: kubectl logs {where}{previous} {ON_CLUSTER}"
    return Cause(" ".join(sentences), fix, is_known=False)
