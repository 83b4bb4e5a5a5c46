"""Reads an entry of a kustomization's `helmCharts`."""

from collections.abc import Iterator

from gpufleet.core.helm_yaml import Located
from gpufleet.core.inputs.files import Files, beside
from gpufleet.core.inputs.layers import under
from gpufleet.core.inputs.neighbours import Context
from gpufleet.core.inputs.readers.local_chart import LocalChart, chart_in
from gpufleet.core.inputs.release import Release
from gpufleet.core.values import lookup


def local_chart(entry: Located, files: Files) -> LocalChart | None:
    if entry.get("repo"):
        return None
    file = entry.start.file
    home = lookup(files.parsed(file).documents[0], "helmGlobals.chartHome") or "charts"
    return chart_in(files, beside(file, f"{home}/{entry.get('name')}"))


def is_ours(entry: Located, files: Files) -> bool:
    return files.is_sought(entry.get("name"), entry.get("repo")) or bool(local_chart(entry, files))


def read(entry: Located, context: Context) -> Iterator[Release]:
    release = Release(context.files, entry.start)
    release.note_name(entry.get("releaseName"))
    release.require_fixed_keys(entry)
    release.note_version(entry.get("version"))
    if local := local_chart(entry, context.files):
        local.add_to(release)

    def follow(key: str, path: object) -> None:
        release.add_file_or_gap(beside(entry.start.file, str(path)), path, entry.places[key])

    mode, path = entry.get("valuesMerge"), entry.get("valuesFile")
    has_inline = bool(entry.get("valuesInline"))
    if has_inline and mode == "merge":
        release.add_at(entry, "valuesInline", under("valuesInline"))
        if not (path or local):
            message = "With valuesMerge: merge, the chart's defaults override valuesInline."
            release.remark(entry.places["valuesMerge"], message, is_warning=True)
    if path and has_inline and mode == "replace":
        message = f"With valuesMerge: replace, Kustomize ignores {path}, so it was passed over."
        release.remark(entry.places["valuesMerge"], message)
        release.sources.append(beside(entry.start.file, str(path)))
    elif path:
        follow("valuesFile", path)
    if (has_inline and mode != "merge") or not (has_inline or path):
        release.add_at(entry, "valuesInline", under("valuesInline"))
    for extra in release.list_at(entry, "additionalValuesFiles"):
        follow("additionalValuesFiles", extra)
    yield release
