"""Where a release's chart comes from, as the inputs of the Helm resource."""

import re
import tarfile
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import pulumi
import yaml
from typing_extensions import TypedDict

from gpufleet.arguments.secrets import RegistryLogin
from gpufleet.arguments.types import Identifier
from gpufleet.arguments.validation import default, strict_keys
from gpufleet.core import yaml_text
from gpufleet.core.secret_texts import without_login
from gpufleet.core.values import lookup
from gpufleet.engine.errors import refusal

_VERSION = r"v?\d+\.\d+\.\d+[\w.+-]*"
_VERSION_IN_ADDRESS = re.compile(rf"-(?P<file>{_VERSION})\.tgz$|:(?P<tag>{_VERSION})$")


@strict_keys
class ChartSettings(TypedDict, total=False):
    chart: Annotated[Identifier | None, default(None)]
    """A mirror's URL, an `oci://` reference or a local path. Default: the chart's repository."""
    chart_login: Annotated[RegistryLogin | None, default(None)]
    """`username` and `password` for a `chart` at an HTTP(S) or `oci://` address. Kept secret."""


def fixed_version(source: object) -> str | None:
    """Returns the version of a local chart. Returns None for a source that cannot be read here."""
    if not isinstance(source, str):
        return None
    # An address cannot be read here, and the provider reports a file that cannot.
    with suppress(OSError, EOFError, LookupError, ValueError, tarfile.TarError, yaml.YAMLError):
        chart, *_ = yaml_text.load_all(_chart_file(Path(source)), yaml.BaseLoader)
        if version := lookup(chart, "version"):
            return str(version)
    named = _VERSION_IN_ADDRESS.search(without_login(source))
    return (named["file"] or named["tag"]) if named else None


def _chart_file(chart: Path) -> str:
    if chart.is_dir():
        return yaml_text.read_text(chart / "Chart.yaml")
    with tarfile.open(chart) as archive:
        own = [it for it in archive if PurePosixPath(it.name).parts[1:] == ("Chart.yaml",)]
        file = archive.extractfile(own[0])
        return yaml_text.decode(file.read(yaml_text.MAX_BYTES)) if file else ""


def chart_inputs(
    subject: str, name: str, source: pulumi.Input[str], login: RegistryLogin | None
) -> dict[str, Any]:
    """Returns the Helm release's inputs that say where the chart called `name` is found."""

    def inputs(text: str) -> dict[str, Any]:
        is_web = text.startswith(("https://", "http://"))
        if login and not (is_web or text.startswith("oci://")):
            message = "A login is sent only to an HTTP(S) or an oci:// address."
            raise refusal(subject, "chart_login", message, "Remove it, or give such an address.")
        has_login = "://" in text and without_login(text) != text
        address = pulumi.Output.secret(text) if has_login else text
        options: dict[str, Any] = {k: pulumi.Output.secret(v) for k, v in (login or {}).items()}
        if is_web and not without_login(text).endswith(".tgz"):
            return {"chart": name, "repository_opts": {"repo": address, **options}}
        return {"chart": address, "repository_opts": options or None}

    if isinstance(source, str):
        return inputs(source)
    source_output: Any = source
    later = source_output.apply(lambda text: pulumi.Output.from_input(inputs(text)))
    return {key: later[key] for key in ("chart", "repository_opts")}
