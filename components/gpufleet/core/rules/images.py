"""Each component's image can be named and pulled, and is one that the operator can still drive."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from gpufleet.core.catalog.support import is_sound_chart, sound_toolkit
from gpufleet.core.catalog.systems import OS_SUFFIX
from gpufleet.core.chart.images import (
    NVIDIA,
    PARTS,
    TAGGED_BY_OS,
    TAGS,
    Reference,
    Tags,
    references,
)
from gpufleet.core.chart.placement import SIDECARS
from gpufleet.core.kube.images import Image
from gpufleet.core.rules.base import Violation, error, set_value, warning
from gpufleet.core.rules.subject import Source, Subject
from gpufleet.core.text import listed
from gpufleet.core.values import NFD, lookup, nested
from gpufleet.core.versions import is_before, line_of, tagged_version, version_in

_OLDEST_DRIVER_MANAGER = "0.6.4"
# The version in which each image took its present form.
_RESHAPED = {"devicePlugin": "0.15.0", "gfd": "0.15.0", "validator": "25.10.0"}
# The CRD requires these, so a ClusterPolicy without them is only a patch.
_REQUIRED_SECTIONS = ("daemonsets", "devicePlugin", "gfd", "operator", "toolkit")
_PRIVATE = ("nvcr.io/nvaie", f"{NVIDIA}/vgpu")
# Fewer than this are custom builds, and not a mirror.
_MIRRORED_AT_LEAST = 3


def _references(subject: Subject) -> list[Reference]:
    """A ClusterPolicy does not hold the operator's own image."""
    found = references(subject.placement)
    return [item for item in found if not (subject.is_policy and item.section == "operator")]


def _overridden(subject: Subject) -> Iterator[Reference]:
    for item in _references(subject):
        if any(subject.values.is_given(f"{item.section}.{part}") for part in PARTS):
            yield item


@error("image-too-old")
def image_too_old(subject: Subject) -> Iterator[Violation]:
    """The operator needs driver manager v0.6.4 or newer. An old tag of the device plugin, GPU
    feature discovery (GFD) or the validator draws a warning: GFD moved into the device plugin's
    image in v0.15, and the validator into the operator's in v25.10.

    Fix: Remove the override. To pull from a mirror, set `registry`.
    """
    if is_before(subject.values.version, _RESHAPED["validator"]):
        return
    for section, oldest in {"driver.manager": _OLDEST_DRIVER_MANAGER, **_RESHAPED}.items():
        tag = subject.values.get(key := f"{section}.version")
        # A tag of your own, such as `build-0.1`, need not be a version.
        if tagged_version(str(tag).partition("-")[0]) and is_before(tag, oldest):
            yield Violation(
                key,
                f"{tag} is from before v{oldest}, too old for this operator.",
                "Remove the override, or name a current image. For a mirror, set registry.",
                certain=section not in _RESHAPED and subject.source is not Source.CLUSTER,
            )


@error("image-incomplete")
def image_incomplete(subject: Subject) -> Iterator[Violation]:
    """An enabled component has a repository without a version, or the reverse, so the operator
    cannot name its image. A ClusterPolicy or an NVIDIADriver that you write yourself gets none of
    the chart's defaults. NVIDIA publishes no vGPU manager image, so that one never has a default,
    and an operator from OLM has none for GPUDirect Storage or a precompiled driver.

    Fix: Give `repository`, `image` and `version`, or a whole reference in `image` alone.
    """
    values = subject.values
    if subject.is_policy:
        yield from _incomplete_in_policy(subject)
    else:
        for key in values.keys:
            component, _, name = key.rpartition(".")
            if name != "enabled" or values.default(f"{component}.version") is None:
                continue
            is_idle = component == "vgpuManager" and not values.on("sandboxWorkloads.enabled")
            if values.on(key) and not is_idle:
                parts = {part: values.get(f"{component}.{part}") for part in PARTS}
                yield from _incomplete(component, parts)
    if subject.source is Source.FILE and subject.placement.uses_driver_crd:
        for item in subject.objects:
            if item.get("kind") == "NVIDIADriver":
                yield from _incomplete_in_driver(item)


def _incomplete(key: str, section: Any, *, certain: bool = True) -> Iterator[Violation]:
    empty = [part for part in PARTS if not lookup(section, part)]
    is_whole_reference = empty == ["repository", "version"] and "/" in str(section["image"])
    if empty and not is_whole_reference:
        message = f"{key} is enabled, but its image has no {' and no '.join(empty)}."
        fix = f"Give {key}.repository, {key}.image and {key}.version."
        yield Violation(f"{key}.{empty[0]}", message, fix, certain=certain)


def _incomplete_in_policy(subject: Subject) -> Iterator[Violation]:
    values = subject.values
    is_whole = all(map(values.is_given, _REQUIRED_SECTIONS))
    without_default = {"gds", "vgpuManager"}
    if values.on("driver.usePrecompiled"):
        without_default.add("driver")
    unused = {"operator"}
    if subject.placement.uses_driver_crd:
        unused |= {"driver", "driver.manager", *SIDECARS}
    for name in sorted(subject.placement.components - unused):
        section = lookup(values.given, name)
        if name in without_default or any(lookup(section, part) for part in PARTS):
            yield from _incomplete(name, section, certain=is_whole or name == "vgpuManager")


def _incomplete_in_driver(item: Mapping[str, Any]) -> Iterator[Violation]:
    """These are warnings, because the object may be only a patch for one that has the rest."""
    key, spec = f"NVIDIADriver.{lookup(item, 'metadata.name')}.spec", item.get("spec")
    if lookup(spec, "repository") or lookup(spec, "version"):
        # The CRD fills in `image`, but with a whole name that cannot follow a repository.
        yield from _incomplete(key, spec, certain=False)
    for sidecar in SIDECARS:
        if lookup(spec, f"{sidecar}.enabled") is True:
            yield from _incomplete(f"{key}.{sidecar}", lookup(spec, sidecar), certain=False)


@error("image-malformed")
def image_malformed(subject: Subject) -> Iterator[Violation]:
    """The operator joins `repository`, `image` and `version` into one name, and the result is not
    an image reference. This happens when one of them holds a URL, a tag or a whole reference.

    Fix: Give the registry and its path in `repository`, the name in `image`, and the tag or the
    digest in `version`.
    """
    for item in _overridden(subject):
        if all(item) and not _is_reference(item):
            parts = {"repository": f"{item.repository}/a:1", "image": f"a.io/{item.image}:1"}
            part = next((p for p, text in parts.items() if not _is_reference(text)), "version")
            message = f"{item.section} would pull {item}, which is not an image reference."
            fix = "Split it as in repository: example.com/path, image: name, version: tag."
            yield Violation(f"{item.section}.{part}", message, fix)


def _is_reference(text: object) -> bool:
    try:
        return bool(Image.parse(str(text)))
    except ValueError:
        return False


@warning("image-unpublished")
def image_unpublished(subject: Subject) -> Iterator[Violation]:
    """An override names an image that NVIDIA does not publish: a retired one, one under another
    path, or a tag of the wrong form. Values that are carried over from an older chart often do.

    Fix: Remove the override, or use the value that the finding names.
    """
    values = subject.values
    is_current = not is_before(values.version, _RESHAPED["validator"])
    for item in _overridden(subject):
        usual = Reference(item.section, *(values.default(f"{item.section}.{p}") for p in PARTS))
        if not (all(item) and usual.repository and _is_reference(item)):
            continue
        last = TAGS.get(item.image, Tags()).last
        is_nvidias = f"{item.repository}/".startswith(f"{NVIDIA}/") and not _is_private(item)
        if last and is_before(last, str(version_in(item.version) or last)):
            message = f"{item.image} was retired after v{last}, so {item} does not exist."
            yield _back_to(usual, "image", message)
        elif item.repository.endswith(f"/{item.image}") and item.image == usual.image:
            message = f"The repository already ends in the image's name, which gives {item}."
            yield set_value(
                f"{item.section}.repository", item.repository.rpartition("/")[0], message
            )
        elif is_nvidias and item.image != usual.image and is_current:
            if not (last or item.section in TAGGED_BY_OS):
                message = f"Chart {values.line.name} runs {usual.image} here, not {item.image}."
                yield _back_to(usual, "image", message)
        elif is_nvidias and item.image == usual.image and item.repository != usual.repository:
            yield _back_to(usual, "repository", f"NVIDIA does not publish {item}.")
        elif item.section != "driver" and (right := _right_tag(item, usual, is_nvidias)):
            message = f"{item.section} would pull {item}, and its tags are not of that form."
            yield _with_tag(item.section, right, message)


def _with_tag(section: str, tag: str, message: str) -> Violation:
    """Returns the fix for a misspelt tag, which must not lead to a version in a bulletin."""
    key = f"{section}.version"
    if section in ("operator", "validator") and not is_sound_chart(tag):
        return Violation(key, message, f"Remove {key}, so that it follows the chart.")
    return set_value(key, sound_toolkit(tag) if section == "toolkit" else tag, message)


def _back_to(usual: Reference, part: str, message: str) -> Violation:
    fix = f"Remove the override, to get {usual.repository}/{usual.image}."
    patch = nested(usual.section, {"repository": usual.repository, "image": usual.image})
    return Violation(f"{usual.section}.{part}", message, fix, patch)


def _right_tag(item: Reference, usual: Reference, is_nvidias: bool) -> str | None:
    """The tag to use, or None if the given one has the right form."""
    suffix = OS_SUFFIX.search(item.version)
    bare = item.version[: suffix.start()] if suffix else item.version
    if item.section in TAGGED_BY_OS and suffix:
        return bare
    if not is_nvidias or item.is_digest:
        return None
    tags, example = TAGS.get(item.image, Tags()), usual.version or "v"
    if item.version == "latest":
        return usual.version or None
    if re.match(r"v?\d", item.version) and item.version.startswith("v") != example.startswith("v"):
        return item.version[1:] if item.version.startswith("v") else f"v{item.version}"
    if suffix and tags.suffix_until and not is_before(bare, tags.suffix_until):
        return bare
    if re.fullmatch(r"v?[\d.-]+", item.version) and is_before(bare, tags.needs_suffix_until):
        return usual.version
    return None


def _is_private(item: Reference) -> bool:
    return item.repository.startswith(_PRIVATE)


@warning("image-out-of-reach")
def image_out_of_reach(subject: Subject) -> Iterator[Violation]:
    """The chart has no global registry, so each image is redirected by a key of its own, and one
    that is forgotten cannot be pulled without the internet. NVIDIA's licensed images need a login.

    Fix: Redirect the image too, or give its `imagePullSecrets`. In a program, set `registry`.
    """
    values, found = subject.values, _references(subject)
    for item in filter(_is_private, found):
        if not values.get(key := f"{item.section}.imagePullSecrets") and key in values.keys:
            yield Violation(key, f"{item} needs a login.", "Name the Secret with your NGC key.")
    if subject.is_policy:
        return
    hosts = {f"{item.section}.repository": item.host for item in found if item.repository}
    nfd = values.get(f"{NFD}.image.repository")
    if values.on("nfd.enabled") and isinstance(nfd, str):
        hosts[f"{NFD}.image.repository"] = nfd.partition("/")[0]
    left = [key for key, host in hosts.items() if str(values.default(key)).startswith(f"{host}/")]
    moved = Counter(host for key, host in hosts.items() if key not in left).most_common(1)
    if left and moved and moved[0][1] >= _MIRRORED_AT_LEAST:
        message = f"Most images come from {moved[0][0]}, but not those of {listed(left)}."
        yield Violation(left[0], message, "Redirect them too, unless the nodes reach the internet.")


@warning("images-mismatched")
def images_mismatched(subject: Subject) -> Iterator[Violation]:
    """An operator image from another chart line does not fit the chart's CRDs and permissions, and
    its operands expect the validator from the operator's line. The DCGM exporter also cannot talk
    to another major version of DCGM.

    Fix: Remove the pinned version, so that it follows the chart.
    """
    values = subject.values
    tags = {item.section: item.version for item in _references(subject)}
    is_stated = subject.is_version_known or subject.source is Source.PROGRAM
    for section in ("operator", "validator") if is_stated and not subject.is_policy else ():
        tag = tags.get(section, "")
        is_too_old = is_before(tag, _RESHAPED.get(section))  # image-too-old says so.
        if tagged_version(tag) and line_of(tag) != line_of(values.version) and not is_too_old:
            message = f"The {section} is pinned to {tag}, under chart {values.version}."
            yield Violation(f"{section}.version", message, f"Remove {section}.version.")
    engine, exporter = (
        re.match(r"(\d)\.", tags.get(name, "")) for name in ("dcgm", "dcgmExporter")
    )
    if engine and exporter and engine[1] != exporter[1]:
        key = "dcgm.version" if engine[1] < exporter[1] else "dcgmExporter.version"
        message = f"The exporter is built for DCGM {exporter[1]}, and dcgm runs {engine[1]}."
        yield Violation(key, message, f"Remove {key}.")
