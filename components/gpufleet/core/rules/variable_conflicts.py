"""A variable wins over what the operator would have set, and must still fit the other settings."""

from collections.abc import Iterator

from gpufleet.core.chart.values import ChartValues
from gpufleet.core.chart.variables import (
    CDI_STRATEGIES,
    FALSE,
    TRUE,
    is_true,
    list_strategies,
    may_be,
)
from gpufleet.core.rules.base import Violation, set_value, warning
from gpufleet.core.rules.subject import Site, Subject
from gpufleet.core.values import env_list, nested

_STRATEGY = "DEVICE_LIST_STRATEGY"
_FROM_MOUNTS = "ACCEPT_NVIDIA_VISIBLE_DEVICES_AS_VOLUME_MOUNTS"
_FROM_VARIABLE = "ACCEPT_NVIDIA_VISIBLE_DEVICES_ENVVAR_WHEN_UNPRIVILEGED"
_MPS_ROOT = "devicePlugin.mps.root"  # A ClusterPolicy has it, but the chart does not pass it on.
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY")

# A section, its variable, and the key from which the operator sets the same thing everywhere.
_TWINS = (
    ("devicePlugin", "MIG_STRATEGY", "mig.strategy"),
    ("gfd", "GFD_MIG_STRATEGY", "mig.strategy"),
    ("devicePlugin", "MPS_ROOT", _MPS_ROOT),
    ("toolkit", "ROOT", "toolkit.installDir"),
    ("toolkit", "TOOLKIT_INSTALL_DIR", "toolkit.installDir"),
    ("toolkit", "NVIDIA_RUNTIME_NAME", "operator.runtimeClass"),
    ("toolkit", "CDI_ENABLED", "cdi.enabled"),
    ("devicePlugin", "CDI_ENABLED", "cdi.enabled"),
    ("toolkit", "ENABLE_NRI_PLUGIN", "cdi.nriPluginEnabled"),
    ("driver", "GPU_DIRECT_RDMA_ENABLED", "driver.rdma.enabled"),
    ("driver", "USE_HOST_MOFED", "driver.rdma.useHostMofed"),
    ("driver", "GDS_ENABLED", "gds.enabled"),
    ("driver", "GDRCOPY_ENABLED", "gdrcopy.enabled"),
    ("validator.driver", "DRIVER_INSTALL_DIR", "hostPaths.driverInstallDir"),
)


def with_variable(
    values: ChartValues, section: str, name: str, value: str, message: str
) -> Violation:
    """Returns a violation whose fix sets one variable. It repeats the rest of the list."""
    patch = nested(f"{section}.env", env_list({**values.env(section), name: value}))
    return Violation(f"{section}.env", message, f"In {section}.env, set {name} to {value}.", patch)


@warning("variable-conflict")
def variable_conflict(subject: Subject) -> Iterator[Violation]:
    """An environment variable conflicts with other settings. Usually it changes one operand, while
    the chart's key for the same thing still sets up the other operands and their mounts. The rule
    covers two more cases: `apt` in the driver's pod reads a proxy only from lower-case variables in
    `driver.env`, and a runtime that is not restarted does not load the toolkit's changes.

    Fix: Remove the variable, and set the key that the finding names.
    """
    values, running = subject.values, subject.placement.components
    for section, name, key in _TWINS:
        text, value = values.variable(section, name), values.get(key)
        if not text or section.partition(".")[0] not in running:
            continue
        if isinstance(value, bool | str) and not _agree(text, value):
            message = f"{name} in {section}.env contradicts {key}, which the operator goes by."
            is_stuck = key == _MPS_ROOT and not subject.is_policy
            fix = "Remove it. The chart has no way to move that folder."
            yield Violation(
                f"{section}.env", message, fix if is_stuck else f"Remove it, and set {key}."
            )
    mode = values.variable("toolkit", "NVIDIA_CONTAINER_RUNTIME_MODE")
    if "toolkit" in running and mode == "cdi" and not values.on("cdi.enabled"):
        message = "The runtime is put in CDI mode, but no CDI specification is made."
        yield Violation("toolkit.env", message, "Remove the variable, and set cdi.enabled.")
    is_left_running = values.variable("toolkit", "RUNTIME_RESTART_MODE") == "none"
    if "toolkit" in running and is_left_running and not values.on("cdi.nriPluginEnabled"):
        message = "RUNTIME_RESTART_MODE is none, so the runtime does not load the toolkit's setup."
        yield Violation("toolkit.env", message, "Remove it, or restart the runtime on each node.")
    if "driver" in running and not values.on("driver.usePrecompiled"):
        yield from _proxy_mistakes(values)


def _proxy_mistakes(values: ChartValues) -> Iterator[Violation]:
    """Reports a proxy that would not reach the driver's container, which downloads packages."""
    given = values.env("driver").keys()
    if any(name.lower() in given for name in _PROXIES):
        return
    if upper := [name for name in _PROXIES if name in given]:
        message = "The driver's pod has its proxy only in upper case, which apt ignores."
        yield Violation("driver.env", message, f"Also set {' and '.join(upper).lower()}.")
    elif any(name.upper() in _PROXIES for name in values.env("driver.manager")):
        message = "The proxy in driver.manager.env does not reach the container that builds."
        fix = "Move it to driver.env, in upper and in lower case."
        yield Violation("driver.manager.env", message, fix)


def _agree(text: str, value: bool | str) -> bool:
    if isinstance(value, bool):
        return text in (TRUE if value else FALSE)
    return text.rstrip("/") == value.rstrip("/")


@warning("device-list-strategy-unfit")
def device_list_strategy_unfit(subject: Subject, site: Site) -> Iterator[Violation]:
    """The device plugin tells the runtime which GPUs a container gets, by CDI, an environment
    variable or volume mounts. The runtime must expect the same method. With CDI on, `nvidia` is no
    longer the default runtime, so an older strategy leaves ordinary pods without the driver's
    libraries.

    Fix: Remove `DEVICE_LIST_STRATEGY`, or include the CDI strategies in it.
    """
    values = subject.values
    if not (site.operand("device-plugin") and site.operand("container-toolkit")):
        return  # How a toolkit from the node image is set up is not known.
    strategies = list_strategies(values)
    has_cdi = any(strategy in CDI_STRATEGIES for strategy in strategies)
    is_default = is_true(values, "toolkit", "NVIDIA_RUNTIME_SET_AS_DEFAULT")
    accepts_mounts = is_true(values, "toolkit", _FROM_MOUNTS)
    refuses_variable = values.variable("toolkit", _FROM_VARIABLE) in FALSE
    if values.on("cdi.enabled") and not has_cdi:
        if values.on("cdi.nriPluginEnabled") or not is_default:
            message = f"{_STRATEGY} turns CDI off, so pods get no GPU from the default runtime."
            both = ",".join([*CDI_STRATEGIES, *strategies])
            yield with_variable(values, "devicePlugin", _STRATEGY, both, message)
    elif has_cdi and not values.on("cdi.enabled"):
        message = f"{_STRATEGY} asks for CDI, which the toolkit sets up only with cdi.enabled."
        yield Violation("devicePlugin.env", message, "Remove it, and set cdi.enabled to true.")
    if strategies == ["volume-mounts"] and not accepts_mounts:
        message = "The plugin names GPUs by volume mounts, which the runtime does not accept."
        yield with_variable(values, "toolkit", _FROM_MOUNTS, "true", message)
    elif refuses_variable and strategies == ["envvar"]:
        message = "The runtime ignores the variable by which the plugin names a pod's GPUs."
        fix = f"Remove {_FROM_VARIABLE}, or set the plugin's {_STRATEGY} to volume-mounts."
        yield Violation("toolkit.env", message, fix)
    elif accepts_mounts and refuses_variable and "volume-mounts" not in strategies:
        message = (
            "The nvidia runtime is told to take GPUs only from volume mounts, which the plugin "
            "does not make. An unprivileged pod that relies on that runtime gets none."
        )
        yield Violation("toolkit.env", message, f"Remove {_FROM_VARIABLE} and {_FROM_MOUNTS}.")


@warning("efa-given-to-every-pod")
def efa_given_to_every_pod(subject: Subject, site: Site) -> Iterator[Violation]:
    """With `MOFED_ENABLED`, NVIDIA's device plugin puts every RDMA device in every GPU pod,
    whatever the EFA plugin has allotted. The operator sets it when GPUDirect Storage is on.

    Fix: Turn both off, unless each pod takes a whole node.
    """
    values = subject.values
    if not (site.pool.efa_count and site.operand("device-plugin")):
        return
    message = f"Every GPU pod on {site} would get all the node's EFA devices."
    if values.on("gds.enabled"):
        yield set_value("gds.enabled", False, message)
    elif may_be(values, "devicePlugin", "MOFED_ENABLED", TRUE):
        yield with_variable(values, "devicePlugin", "MOFED_ENABLED", "false", message)
