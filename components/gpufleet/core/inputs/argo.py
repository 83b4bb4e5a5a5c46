"""Reads values from an Argo CD Application."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpufleet.core.inputs.layers import Form, as_parameters, under
from gpufleet.core.inputs.sources import Sources, is_our_chart
from gpufleet.core.values import Values, lookup, mappings_in


def add_application(sources: Sources, file: str, application: Mapping[str, Any]) -> None:
    listed = mappings_in(lookup(application, "spec.sources"))
    # A patch cannot name one item of a list, so there it starts inside the item.
    helm = under("helm" if listed else "spec.source.helm")
    for source in listed or mappings_in([lookup(application, "spec.source")]):
        if not is_our_chart(source.get("chart") or source.get("path") or source.get("repoURL")):
            continue
        if "ref" in source and not source.get("chart"):
            continue  # It only lends its files to another source.
        sources.note_release(application, lookup(source, "helm.releaseName"))
        files = lookup(source, "helm.valueFiles")
        files = list(files) if isinstance(files, list) else []
        is_in_git = source.get("path") not in (None, "", ".") and not source.get("chart")
        if not source.get("path"):
            sources.note_version(source.get("targetRevision"))
        elif is_in_git and "/nvidia/" not in str(source.get("repoURL")).lower():
            # A chart of one's own has defaults of its own.
            files = [f"{source['path']}/values.yaml", *(f for f in files if f != "values.yaml")]
        sources.note_unread([f"the file {name}" for name in files])
        # Argo CD ignores `values` when there is a `valuesObject`.
        has_text = lookup(source, "helm.values") and not lookup(source, "helm.valuesObject")
        path = "helm.values" if has_text else "helm.valuesObject"
        sources.add_at(file, source, path, under("valuesObject", helm))
        parameters = mappings_in(lookup(source, "helm.parameters"))
        for parameter in parameters:
            line = getattr(parameter, "lines", {}).get("name")
            sources.add_parameter(file, parameter, _among(parameters, helm), line)


def _among(parameters: Sequence[Mapping[str, Any]], helm: Form) -> Form:
    """Argo CD's parameters are a list, so a fix repeats those that it does not change."""

    def form(patch: Mapping[str, Any]) -> Values:
        changed = dict(as_parameters(patch))
        kept = [item for item in parameters if str(item.get("name")) not in changed]
        return helm({"parameters": kept + [{"name": n, "value": v} for n, v in changed.items()]})

    return form
