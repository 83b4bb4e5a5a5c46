"""Translates the settings of Opni's GpuPolicyAdapter for today's operator."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpufleet.core import kinds
from gpufleet.core.catalog.platforms import GENERIC, PLATFORMS, Platform
from gpufleet.core.catalog.systems import OS_SUFFIX
from gpufleet.core.chart import cluster_policy
from gpufleet.core.diagnosis import detection
from gpufleet.core.findings import Finding, Problems
from gpufleet.core.kube.images import REFERENCE_SYNTAX, Image
from gpufleet.core.kube.labels import GPU_PRESENT
from gpufleet.core.kube.objects import Object
from gpufleet.core.rules.base import warning_rule
from gpufleet.core.text import did_you_mean, listed
from gpufleet.core.values import Values, lookup, merge, nested

NO_COUNTERPART = warning_rule("no-counterpart", on=[kinds.ADAPTER])(
    "A setting of Opni's GpuPolicyAdapter has no counterpart, or no effect, in today's operator.",
    "Remove it.",
)

AUTO = "auto"
PROVIDERS = ("k3s", "rke2", "rke", "none")

# Opni's image names, and the chart's sections. The init container left the chart in 26.3.
IMAGE_SECTIONS = {
    "driver": "driver",
    "driver_manager": "driver.manager",
    "dcgm": "dcgm",
    "dcgm_exporter": "dcgmExporter",
    "device_plugin": "devicePlugin",
    "gfd": "gfd",
    "init_container": None,
    "toolkit": "toolkit",
    "validator": "validator",
    "mig_manager": "migManager",
}
# The chart also joins these with a colon, so a digest must be split at its own.
_JOINED_BY_CHART = ("validator", "driver.manager")
_SPEC_FIELDS = {
    "containerRuntime": None,
    "kubernetesProvider": None,
    "template": None,
    "images": tuple(re.sub(r"_(.)", lambda m: m[1].upper(), name) for name in IMAGE_SECTIONS),
    "vgpu": ("licenseConfigMap", "licenseServerKind"),
}


@dataclass
class Translation:
    result: dict[str, Any] = field(default_factory=dict)
    warnings: list[Finding] = field(default_factory=list)

    def drop(self, key: str, why: str, fix: str | None = None) -> None:
        self.warnings.append(NO_COUNTERPART.finding(key, why, fix))


def arguments_in(manifest: Any, problems: Problems) -> Translation:
    """Translates a GpuPolicyAdapter manifest into the component's arguments."""
    translation = Translation()
    spec = lookup(manifest, "spec") or {}
    if lookup(manifest, "kind") != "GpuPolicyAdapter" or not isinstance(spec, Mapping):
        message = "It is not a GpuPolicyAdapter."
        problems.add("manifest", message, "Give that one object, with its kind and spec.")
        return translation
    _known(manifest, ("apiVersion", "kind", "metadata", "spec", "status"), "manifest", translation)
    for name, value in _known(spec, tuple(_SPEC_FIELDS), "manifest.spec", translation).items():
        if (fields := _SPEC_FIELDS[name]) and isinstance(value, Mapping):
            inner = _known(value, fields, f"manifest.spec.{name}", translation)
            value = {_snake(key): item for key, item in inner.items()}
        if name == "vgpu" and isinstance(value, Mapping) and value:
            kind, config_map = value.get("license_server_kind"), value.get("license_config_map")
            translation.result["vgpu_license"] = {"kind": kind, "config_map": config_map}
        elif value:
            translation.result[_snake(name)] = value
    return translation


def _snake(name: str) -> str:
    return re.sub(r"[A-Z]", lambda letter: f"_{letter[0].lower()}", name)


def _known(
    given: Mapping[str, Any], known: Sequence[str], path: str, translation: Translation
) -> dict[str, Any]:
    for name in given.keys() - set(known):
        fix = f"{did_you_mean(str(name), known)}Correct or remove it."
        translation.drop(f"{path}.{name}", f"A GpuPolicyAdapter has no field {name!r}.", fix)
    return {
        name: value for name, value in given.items() if name in known and value not in (None, "")
    }


def values_for(
    images: Mapping[str, Any], template: Mapping[str, Any], problems: Problems
) -> Translation:
    """Translates `images` and `template` into Helm values, which override the derived ones."""
    translation = Translation()
    overrides, dropped = cluster_policy.translated(template)
    for key in dropped:
        translation.drop(f"template.{key}", f"The chart has no way to set {key}.")
    for name, reference in images.items():
        try:
            image = Image.parse(reference)
        except ValueError as error:
            problems.add(f"images.{name}", str(error), REFERENCE_SYNTAX)
            continue
        if section := IMAGE_SECTIONS[name]:
            for part in (part for part in Image._fields if lookup(overrides, f"{section}.{part}")):
                translation.drop(f"template.{section}.{part}", f"images.{name} takes its place.")
            translation.result = merge(
                translation.result, _image_values(section, image, translation)
            )
        else:
            translation.drop(f"images.{name}", "The operator no longer uses this image.")
    if "dcgm" in images and not lookup(overrides, "dcgm.enabled"):
        fix = "Remove it, or set template.dcgm.enabled to true."
        why = "The exporter embeds DCGM, so the separate one is off."
        translation.drop("images.dcgm", why, fix)
    translation.result = merge(overrides, translation.result)
    return translation


def _image_values(section: str, image: Image, translation: Translation) -> Values:
    if section == "driver" and (suffix := OS_SUFFIX.search(image.version)):
        image = image._replace(version=image.version[: suffix.start()])
        why = f"The operator ends the tag with each node's own OS, in place of {suffix[0]}."
        translation.drop("images.driver", why, f"Give the tag as {image.version}.")
    if section in _JOINED_BY_CHART and image.version.startswith("sha256:"):
        image = Image(image.repository, f"{image.image}@sha256", image.version.partition(":")[2])
    return nested(section, image._asdict())


def keeping_platform_env(values: Values, variables: Mapping[str, str]) -> Values:
    """Adds the platform's variables to a given `toolkit.env`, which would replace them all."""
    given = lookup(values, "toolkit.env")
    if not isinstance(given, list):
        return values
    named = [lookup(item, "name") for item in given]
    own = [{"name": k, "value": v} for k, v in variables.items() if k not in named]
    return merge(values, nested("toolkit.env", own + given))


def default_pool(values: Values) -> dict[str, Any]:
    """Describes a pool of every GPU node, whose hosts bring what the template turns off."""
    return {
        # The operator gives this label to every GPU node, so the pool needs none of its own.
        "node_selector": {GPU_PRESENT: "true"},
        "host_driver": lookup(values, "driver.enabled") is False,
        "host_toolkit": lookup(values, "toolkit.enabled") is False,
    }


def detect_provider(nodes: Sequence[Object], problems: Problems) -> str | None:
    found = {}
    for node in nodes:
        platform = detection.platform_of(node)
        # A node with no mark counts only once its kubelet has reported.
        if platform is not GENERIC or detection.kubernetes_of(node):
            found["none" if platform is GENERIC else platform.name] = node
    return _agreed("kubernetes_provider", found, PROVIDERS, problems)


def detect_runtime(nodes: Sequence[Object], problems: Problems) -> str | None:
    candidates = [*filter(detection.has_gpu, nodes)] or nodes
    reported = ((detection.runtime_of(node), node) for node in candidates)
    found = {name.partition(":")[0].replace("-", ""): node for name, node in reported if name}
    return _agreed("container_runtime", found, ("containerd", "crio", "docker"), problems)


def _agreed(
    setting: str, found: Mapping[str, Any], known: Sequence[str], problems: Problems
) -> str | None:
    if len(found) == 1 and found.keys() <= set(known):
        return next(iter(found))
    seen = listed(f"{node['metadata']['name']} runs {value}" for value, node in found.items())
    why = "no node says" if not found else f"the nodes disagree: {seen}" if len(found) > 1 else seen
    message = f"'auto' cannot work it out, because {why}."
    problems.add(setting, message, f"Set {setting} to one of: {listed(known)}.")
    return None


def platform_for(provider: str, runtime: str, problems: Problems) -> Platform:
    platform = PLATFORMS.get(provider, GENERIC)
    if (only := platform.only_runtime) and runtime != only:
        message = f"{provider.upper()} runs on {only.capitalize()}, not on {runtime}."
        problems.add("container_runtime", message, f"Set it to {only}.")
    # With a runtime other than their own containerd, k3s and RKE2 have the usual paths.
    return platform if only or runtime == "containerd" else GENERIC
