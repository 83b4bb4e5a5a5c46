"""The types of arguments that several components take."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import pulumi
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, ValidationError

from gpufleet.arguments.validation import BadValue, Shape, adapter_for
from gpufleet.core.catalog.gpus import Architecture, Gpu
from gpufleet.core.chart.lines import DEFAULT_VERSION, LINES, release_tag
from gpufleet.core.findings import Problems, Refused
from gpufleet.core.kube import labels
from gpufleet.core.kube.selectors import parse_selector
from gpufleet.core.pools.parsing import read_gpu, read_platform
from gpufleet.core.pools.sharing import SharingOptions, SharingSetting
from gpufleet.core.text import listed
from gpufleet.core.values import NOT_LOOKED_UP, map_leaves
from gpufleet.engine.run import Run

_LONGEST_RELEASE_NAME = 53


def _identifier(value: Any) -> Any:
    if isinstance(value, str) and NOT_LOOKED_UP in value:
        # Equal texts share one Output, because the checks recognise a cluster by that object.
        return Run.current().shared(value, lambda: pulumi.Output.from_input(pulumi.UNKNOWN))
    if isinstance(value, pulumi.Output) or (isinstance(value, str) and value.strip()):
        return value
    if isinstance(value, int | float):
        raise BadValue(f"It was read as the {type(value).__name__} {value}.", "Put it in quotes.")
    # The value may be a secret, so it is not shown.
    raise BadValue(f"It is {_kind_of(value)}.", "Give a string that is not empty, or an Output.")


def _identifiers(value: Any) -> Any:
    if isinstance(value, pulumi.Output):
        return value
    if not isinstance(value, list | tuple) or not value:
        raise BadValue(f"It is {_kind_of(value)}.", "Give a list of at least one ID, or an Output.")
    return [_identifier(item) for item in value]


def _kind_of(value: Any) -> str:
    is_empty = not value.strip() if isinstance(value, str) else value in (None, [], ())
    return "empty" if is_empty else f"of type {type(value).__name__}"


def _label_value(value: Any) -> Any:
    """A stack file's unquoted `true` or `2` is meant as text."""
    return str(value).lower() if isinstance(value, bool | int) else value


def _labels(value: Mapping[str, str]) -> Mapping[str, str]:
    for mistake in labels.mistakes_in(value):
        raise BadValue(*mistake)
    return value


def _label_selector(value: str) -> str:
    try:
        parse_selector(value)
    except ValueError as reason:
        raise BadValue(str(reason), "Write it as for kubectl, such as app=train.") from None
    return value


def _object_name(value: Any) -> Any:
    if not labels.is_dns_label(value):
        fix = "Use a plain string of up to 63 lower-case letters, digits and inner hyphens."
        raise BadValue(f"{value!r} is not a valid name.", fix)
    return value


def _dotted_name(value: Any) -> Any:
    parts = value.split(".") if isinstance(value, str) and len(value) <= 253 else [None]
    if not all(map(labels.is_dns_label, parts)):
        fix = "Use a plain string of lower-case letters, digits, and inner hyphens and dots."
        raise BadValue(f"{value!r} is not a valid name.", fix)
    return value


def _described_gpus(value: Any) -> Any:
    """Turns each mapping into a Gpu, and leaves the names of GPUs as they are."""
    if isinstance(value, list):
        return [_described_gpus(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    try:
        # A stack file's unquoted model number, such as 5090, is meant as a name.
        named = {key: str(item) if key == "name" else item for key, item in value.items()}
        return adapter_for(Gpu).validate_python(named, extra="forbid")
    except ValidationError:
        fix = f"Give name, and architecture as one of: {listed(Architecture)}."
        raise BadValue(f"{value!r} does not describe a GPU.", fix) from None


def _gpu(value: Any) -> Gpu | None:
    problems = Problems("gpu")
    gpu = read_gpu(_described_gpus(value), problems)
    if problems.findings:
        raise BadValue(problems.findings[0].message, problems.findings[0].fix)
    return gpu


def _platform(value: Any) -> Any:
    try:
        return read_platform(value, Problems("platform")).name
    except Refused as refused:
        raise BadValue(refused.findings[0].message, refused.findings[0].fix) from None


def _chart_version(value: Any) -> str:
    try:
        return release_tag(value if isinstance(value, str) else repr(value))
    except ValueError as reason:
        fix = f"Give a plain string such as {DEFAULT_VERSION}. The lines are: {listed(LINES)}."
        raise BadValue(str(reason), fix) from None


def _release_name(value: Any) -> Any:
    if len(_dotted_name(value)) > _LONGEST_RELEASE_NAME:
        fix = f"Use up to {_LONGEST_RELEASE_NAME} characters."
        raise BadValue(f"{value!r} is too long for a Helm release.", fix)
    return value


def _node_count(value: Any) -> int | str:
    number = _whole_number(value.removesuffix("%") if isinstance(value, str) else value)
    if type(number) is not int or not 1 <= number <= 100:
        fix = "Give a number from 1 to 100, or a percentage such as 25%."
        raise BadValue(f"{value!r} is not a number of nodes.", fix)
    return f"{number}%" if str(value).endswith("%") else number


def _whole_number(value: Any) -> Any:
    """Reads `"4"` and `4.0` as 4, and leaves anything else as it is."""
    try:
        return value if isinstance(value, bool) else adapter_for(int).validate_python(value)
    except ValidationError:
        return value


Identifier = Annotated[str | pulumi.Output[str], PlainValidator(_identifier)]

Identifiers = Annotated[
    Sequence[str | pulumi.Output[str]] | pulumi.Output[Sequence[str]] | pulumi.Output[list[str]],
    PlainValidator(_identifiers),
]

UncheckedLabels = Mapping[str, Annotated[str, BeforeValidator(_label_value)]]
Labels = Annotated[UncheckedLabels, AfterValidator(_labels)]
LabelSelector = Annotated[str, AfterValidator(_label_selector)]

ObjectName = Annotated[str, PlainValidator(_object_name)]

DottedName = Annotated[str, PlainValidator(_dotted_name)]
"""The name of a Secret or a ConfigMap."""

ChartVersion = Annotated[str, PlainValidator(_chart_version)]
ReleaseName = Annotated[str, PlainValidator(_release_name)]

NodeCount = Annotated[int | str, PlainValidator(_node_count)]
"""A number of nodes, or a percentage of a pool's."""

Allocation = Literal["device-plugin", "dra"]

Text = Annotated[str, Field(min_length=1)]

GpuModel = Annotated[str | Gpu, PlainValidator(_gpu)]
PlatformName = Annotated[str, PlainValidator(_platform)]
GpuModels = Annotated[str | Gpu | Sequence[str | Gpu], PlainValidator(_described_gpus)]
Sharing = Annotated[
    SharingSetting,
    PlainValidator(lambda v: map_leaves(v, _whole_number)),
    Shape(int | str | SharingOptions),
]
