"""Each environment variable is read by the operand that is given it, and takes effect there."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gpufleet.core.chart.values import ChartValues
from gpufleet.core.chart.variables import CHOICES, FALSE, FORMS, READS, TRUE
from gpufleet.core.rules.base import Violation, error, warning
from gpufleet.core.rules.subject import Subject
from gpufleet.core.text import listed, nearest
from gpufleet.core.values import mappings_in

_NEEDED_FOR_GPUS = ("devicePlugin", "toolkit")


def _given(subject: Subject) -> Iterator[tuple[str, str]]:
    """Yields the section and the name of each variable that reaches a running operand."""
    running = subject.placement.components
    for section in READS:
        if section in running or section.startswith("validator"):
            yield from ((section, name) for name in subject.values.env(section))


@warning("variable-not-read")
def variable_not_read(subject: Subject) -> Iterator[Violation]:
    """An operand ignores a variable that is misspelt, or that is meant for another operand.
    `validator.env` reaches none of the validations: each has a list of its own.

    Fix: Move or rename the variable as the finding says.
    """
    values = subject.values
    for section, name in _given(subject):
        if name in READS[section]:
            continue
        key, homes = f"{section}.env", [home for home in READS if name in READS[home]]
        if homes and not any(name in values.env(home) for home in homes):
            places = " or ".join(f"{home}.env" for home in homes)
            yield Violation(key, f"Nothing reads {name} in {key}.", f"Move it to {places}.")
        elif name.startswith("NVreg_"):
            fix = "Put it in a ConfigMap's nvidia.conf, named by driver.kernelModuleConfig.name."
            yield Violation(key, f"{name} is a module option, which is not read from {key}.", fix)
        elif homes or section == "toolkit":
            continue  # toolkit-variable-misspelt judges the toolkit's.
        elif meant := _misspelling_of(name, section):
            yield Violation(key, f"Nothing reads {name} in {key}.", f"Did you mean {meant}?")


def _misspelling_of(name: str, section: str) -> str | None:
    """Returns the variable that was meant, even if the name has a word too many or too few."""
    endings = [it for it in sorted(READS[section]) if name.endswith(f"_{it}") and "_" in it]
    longer = [it for it in sorted(READS[section]) if it.endswith(f"_{name}") and "_" in name]
    return next(iter([*endings, *longer]), None) or nearest(name, READS[section], cutoff=0.92)


@error("variable-invalid")
def variable_invalid(subject: Subject) -> Iterator[Violation]:
    """An operand exits when one of its variables has a value that it cannot parse. That is an error
    for NVIDIA's own device plugin and toolkit, and a warning for the rest.

    Fix: Use one of the values that the finding lists.
    """
    values = subject.values
    for section, name in _given(subject):
        text = values.variable(section, name)
        if not text or name not in READS[section]:
            continue
        words = text.split(",") if name == "DEVICE_LIST_STRATEGY" else [text]
        if name in CHOICES and any(word.strip() not in CHOICES[name] for word in words):
            choices = CHOICES[name][:2] if TRUE[0] in CHOICES[name] else CHOICES[name]
            expected = f"one of: {listed(choices)}"
        elif name in FORMS and not re.fullmatch(FORMS[name][0], text):
            expected = FORMS[name][1]
        else:
            continue
        is_stock = not any(values.is_given(f"{section}.{part}") for part in ("image", "version"))
        is_literal = "$(" not in text  # Kubernetes fills in $(NAME) from another variable.
        certain = section in _NEEDED_FOR_GPUS and is_stock and is_literal
        message = f"{name} cannot be {text!r}."
        yield Violation(f"{section}.env", message, f"Give {expected}.", certain=certain)


class _Override(NamedTuple):
    section: str
    name: str
    in_force: tuple[str, ...]
    """The values that agree with the one that wins. Empty if none can be known."""
    reason: str
    instead: str


def _overrides(values: ChartValues) -> Iterator[_Override]:
    has_nri = values.on("cdi.nriPluginEnabled")
    strategy = str(values.get("mig.strategy"))
    by_operator = "The operator replaces it."
    yield _Override("gfd", "MIG_STRATEGY", (strategy,), by_operator, "Set mig.strategy")
    if not has_nri:
        runtime = (str(values.get("operator.runtimeClass")),)
        instead = "Set operator.runtimeClass"
        yield _Override("toolkit", "CONTAINERD_RUNTIME_CLASS", runtime, by_operator, instead)
        yield _Override("toolkit", "RUNTIME_SOCKET", (), by_operator, "Set CONTAINERD_SOCKET")
    if values.on("cdi.enabled") and "NVIDIA_RUNTIME_SET_AS_DEFAULT" not in values.env("toolkit"):
        reason = "With CDI on, the operator turns that off by a variable that wins."
        instead = "If nvidia must be the default runtime, set NVIDIA_RUNTIME_SET_AS_DEFAULT"
        for name in ("CONTAINERD_SET_AS_DEFAULT", "DOCKER_SET_AS_DEFAULT"):
            yield _Override("toolkit", name, FALSE, reason, instead)
    found = ("/", "/run/nvidia/driver", str(values.get("hostPaths.driverInstallDir")))
    reason = "The validator replaces it with the folder in which it found the driver."
    instead = "Set hostPaths.driverInstallDir"
    for section in ("toolkit", "devicePlugin", "migManager"):
        yield _Override(section, "NVIDIA_DRIVER_ROOT", found, reason, instead)
    reason = "The manager's start script replaces it."
    yield _Override("migManager", "WITH_SHUTDOWN_HOST_GPU_CLIENTS", (), reason, "Remove it")
    reason = "The plugin is privileged, so it sees every GPU."
    instead = "To keep a GPU from Kubernetes, unbind it on the host"
    yield _Override("devicePlugin", "NVIDIA_VISIBLE_DEVICES", ("all", "void"), reason, instead)
    is_open = values.get("driver.kernelModuleType") == "open"
    reason = "The driver goes by its module type."
    agreeing, instead = TRUE if is_open else (), "Set driver.kernelModuleType"
    yield _Override("driver", "OPEN_KERNEL_MODULES_ENABLED", agreeing, reason, instead)
    reason = "The driver's script reads it only as an argument."
    instead = "Set driver.args to [init, --max-threads, N]"
    yield _Override("driver", "MAX_THREADS", (), reason, instead)
    if values.on("driver.upgradePolicy.autoUpgrade") and not values.on("sandboxWorkloads.enabled"):
        yield from _superseded_by_upgrade_policy(values)


def _superseded_by_upgrade_policy(values: ChartValues) -> Iterator[_Override]:
    """Yields the variables that the upgrade policy overrides, unless they have their defaults."""
    reason = "While autoUpgrade is on, the upgrade policy decides."
    for name, field in (
        ("ENABLE_AUTO_DRAIN", "enable"),
        ("DRAIN_USE_FORCE", "force"),
        ("DRAIN_DELETE_EMPTYDIR_DATA", "deleteEmptyDir"),
    ):
        if not values.on(key := f"driver.upgradePolicy.drain.{field}"):
            yield _Override("driver.manager", name, FALSE, reason, f"Set {key}")
    instead = "Turn driver.upgradePolicy.autoUpgrade off"
    yield _Override("driver.manager", "ENABLE_GPU_POD_EVICTION", TRUE, reason, instead)


@warning("variable-overridden")
def variable_overridden(subject: Subject) -> Iterator[Violation]:
    """A variable has no effect, because the operator, a start script or another setting decides
    the same thing. Of two entries with one name, the last wins.

    Fix: Use the setting that the finding names.
    """
    values, running = subject.values, subject.placement.components
    if not any(_given(subject)):
        return
    for section, name, in_force, reason, instead in _overrides(values):
        text = values.variable(section, name)
        if text and text not in in_force and section in running:
            yield Violation(f"{section}.env", f"{name} has no effect. {reason}", f"{instead}.")
    for section, name in _given(subject):
        entries = mappings_in(values.get(f"{section}.env"))
        if len({repr(it.get("value")) for it in entries if it.get("name") == name}) > 1:
            message = f"{name} is given twice, and only the last counts."
            yield Violation(f"{section}.env", message, "Keep one.")
