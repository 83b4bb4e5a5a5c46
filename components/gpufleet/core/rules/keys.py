"""Each key is one that the chart reads, and holds a value that the chart and its CRD accept."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from gpufleet.core import kinds
from gpufleet.core.chart.key_types import mistakes_in
from gpufleet.core.chart.keys import keys_of
from gpufleet.core.chart.lines import LINES, is_older_than_known
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.patterns import regex
from gpufleet.core.rules.base import Violation, error, set_value, warning
from gpufleet.core.rules.runtime import corrected_env
from gpufleet.core.rules.subject import Subject
from gpufleet.core.text import described, nearest, squashed
from gpufleet.core.values import NFD, Placeholder, leaves, nested

# Any more, and these are not this chart's values at all.
_MOST_UNKNOWN_KEYS = 200

# Keys that guides and old values files carry, and why each does nothing.
_DEAD = {
    "cdi.default": "CDI is the default way to inject GPUs whenever cdi.enabled is true.",
    "operator.defaultRuntime": "The operator detects the runtime from the nodes.",
    "operator.defaultGPUMode": "The ClusterPolicy has no such field.",
    "daemonsets.podSecurityContext": "The chart does not pass it to the ClusterPolicy.",
    "daemonsets.nodeSelector": "Operands follow the nvidia.com/gpu.deploy.* node labels.",
    "driver.useOpenKernelModules": "driver.kernelModuleType replaced it.",
}


# Helm reads null as "delete". The templates then fail on any section that they do not guard.
_OPTIONAL_SECTIONS = ("gds", "gdrcopy", "draDriver", NFD)
_NEEDED_SUBSECTIONS = (
    "devicePlugin.config",
    "migManager.config",
    "operator.logging",
    *(f"driver.{name}" for name in ("manager", "nvidiaDriverCRD", "rdma")),
    *(f"driver.upgradePolicy.{name}" for name in ("drain", "gpuPodDeletion", "waitForCompletion")),
    *(f"{name}.driverManager" for name in ("vfioManager", "vgpuManager")),
    *(f"{NFD}.{name}" for name in ("gc", "image", "master", "prometheus", "worker")),
)
_NEVER_EMPTY = {"operator.runtimeClass": (None, ""), "ccManager.defaultMode": ("",)}
_KEEPS_ITS_TYPE = regex(rf"^cdi\.|^{NFD}\.|(Probe|serviceMonitor|licensingConfig|hpcJobMapping)\.")
# To a template's `if`, the string "false" is true.
_TESTED_FOR_EMPTINESS = regex(r"^nfd\.|\.(create|deploy\w*CR|cleanupCRD|upgradeCRD|openshift)$")


@warning("repeated-key", on=[kinds.CHECK])
def repeated_key(subject: Subject) -> Iterator[Violation]:
    """A key is written twice in one mapping. Helm keeps the last, and drops everything under the
    first silently.

    Fix: Write the key once, with the contents of both.
    """
    for key in subject.repeated_keys:
        message = f"{key} is written twice. Helm drops the first, with everything under it."
        yield Violation(key, message, "Join the two into one.")


@warning("values-not-read", on=[kinds.CHECK])
def values_not_read(subject: Subject) -> Iterator[Violation]:
    """A Helm release takes more values from a place that `check` cannot read, so the other findings
    may be wrong. An error about a key that those values could change becomes a warning.

    Fix: Pass those values as another file, before this one.
    """
    for place in subject.unread_values:
        message = f"More values come from {place}, which was not read."
        fix = "Pass them as another file, before this one."
        yield Violation("valuesFrom", message, fix, about=place)


def _judged_entries(values: ChartValues) -> Iterator[tuple[str, Any]]:
    """Yields the given keys, unless the chart is so old that its own keys are not known."""
    if not is_older_than_known(values.version):
        yield from values.entries()


@warning("ignored-key")
def ignored_key(subject: Subject) -> Iterator[Violation]:
    """A key that guides and older charts use has no effect in this chart.

    Fix: Remove it.
    """
    values = subject.values
    for key, value in _judged_entries(values):
        if reason := _DEAD.get(key) or (value and values.line.dead_keys.get(key)):
            yield Violation(key, f"{key} has no effect. {reason}", f"Remove {key}.")


@warning("unknown-key")
def unknown_key(subject: Subject) -> Iterator[Violation]:
    """The chart has no schema, so it silently drops a misspelt or misplaced key, and the default
    stays in force.

    Fix: Use the key that the finding names, or remove this one.
    """
    values = subject.values
    known = {*values.keys, *values.sections, *_DEAD}
    unknown = ((key, value) for key, value in _judged_entries(values) if key not in known)
    for key, value in islice(unknown, _MOST_UNKNOWN_KEYS):
        message = f"Chart {values.line.name} has no key {key}, so it has no effect."
        if lines := [line for line in LINES if _has(line, key)]:
            yield Violation(key, message, f"Remove it, or use a chart that has it: {lines[-1]}.")
        elif meant := _nearest_key(values, key, value):
            yield Violation(key, message, f"Did you mean {meant}?", nested(meant, value))
        else:
            yield Violation(key, message, "Remove it.")


def _has(line: str, key: str) -> bool:
    return any(f"{known}.".startswith(f"{key}.") for known in keys_of(line))


def _nearest_key(values: ChartValues, key: str, value: Any) -> str | None:
    known = [*values.keys, *sorted(values.sections)]
    path = key.replace('"', "")
    if path in known:
        return path  # Written as one dotted name, the way --set takes it.
    parent, _, name = path.rpartition(".")
    if not parent and name in ("nfd-worker", "nodeFeatureDiscovery"):
        return NFD
    siblings = {k.rpartition(".")[2]: k for k in known if k.rpartition(".")[0] == parent}
    if sibling := nearest(name, siblings, cutoff=0.75):
        return siblings[sibling]
    # Right name, wrong place: prefer a home that also has the keys written under it.
    homes = [k for k in known if squashed(k.rpartition(".")[2]) == squashed(name)]
    below = [leaf for leaf, _ in leaves(value)] if isinstance(value, Mapping) else []
    fitting = [home for home in homes if any(f"{home}.{leaf}" in known for leaf in below)]
    if parent == "nfd" and (in_subchart := f"{NFD}.{name}") in known:
        return in_subchart
    if name == "tolerations":
        return "daemonsets.tolerations"
    # The section that a key is in resembles it, but cannot take its value.
    others = [k for k in known if not path.startswith(f"{k}.")]
    return nearest(path, fitting or homes, cutoff=0) or nearest(path, others, cutoff=0.85)


@error("invalid-value")
def invalid_value(subject: Subject) -> Iterator[Violation]:
    """A value has the wrong type, or is not one of those allowed, so Helm or the API server rejects
    the install. It is only a warning for a quoted boolean or number that usually works.

    Fix: Give a value of the kind that the finding names.
    """
    values = subject.values
    for key, value in _judged_entries(values):
        if isinstance(value, Placeholder):
            continue
        if key in values.sections:
            if value is not None:
                message = f"{key} must be a mapping, not {described(value)}."
                yield Violation(key, message, "Nest its keys under it.")
            elif key in _NEEDED_SUBSECTIONS or ("." not in key and key not in _OPTIONAL_SECTIONS):
                message = (
                    f"With nothing under it, {key} deletes the chart's defaults, and Helm fails."
                )
                fix = f"Remove {key}, or write it as {{}}."
                yield Violation(key, message, fix, nested(key, {}))
        elif key in _NEVER_EMPTY and value in _NEVER_EMPTY[key]:
            yield set_value(key, values.default(key), f"The CRD rejects an empty {key}.")
        elif key in values.keys:
            for mistake in mistakes_in(value, values.keys[key]):
                corrected = mistake.corrected
                if corrected and key == "toolkit.env":
                    corrected = corrected_env(subject)
                fatal = mistake.fatal or (isinstance(value, str) and _quotes_matter(key, corrected))
                patch = None if corrected is None else nested(key, corrected)
                yield Violation(key, f"{key} {mistake.message}", mistake.fix, patch, fatal)


def _quotes_matter(key: str, meant: Any) -> bool:
    """Whether quotes change this value's meaning. The chart's templates remove most quotes."""
    return bool(
        _KEEPS_ITS_TYPE.search(key) or (meant is False and _TESTED_FOR_EMPTINESS.search(key))
    )
