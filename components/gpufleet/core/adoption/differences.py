"""Finds where a program differs from the release that is running."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gpufleet.core.adoption.paths import Path, is_empty, path_of, spelt, stated
from gpufleet.core.adoption.running import ADOPTION_DIFFERS, RunningRelease
from gpufleet.core.adoption.secrets import SECRETS_COMMAND, masked, unset_secrets, without_secrets
from gpufleet.core.chart.harmless import hidden_values
from gpufleet.core.findings import Finding
from gpufleet.core.kube.objects import name_of
from gpufleet.core.plan.release import ReleasePlan
from gpufleet.core.text import listed
from gpufleet.core.values import Opaque, Unknown, Values, holds, lookup, merge, nested, shown
from gpufleet.core.versions import is_same_release

_DEFAULT_DRIVER = path_of("driver.nvidiaDriverCRD.deployDefaultCR")
_OTHER_CHART = "gpufleet takes over only a release of NVIDIA's own chart."


class Difference(NamedTuple):
    path: Path
    running: Any
    wanted: Any
    """`running` or `wanted` is None if that side has no value at the path."""


def differences(running: RunningRelease, values: Mapping[str, Any]) -> Iterator[Difference]:
    """Yields the values that differ. Both sides get the chart's defaults first."""
    now = dict(stated(running.chart_values.given))
    wanted = dict(stated(merge(running.defaults, values)))
    is_per_pool = running.chart_values.on("driver.nvidiaDriverCRD.enabled")
    unknown = [path for path, value in wanted.items() if holds(value, Unknown)]
    for path in {**now, **wanted}:
        is_unread = path == _DEFAULT_DRIVER and not is_per_pool
        is_unknown = any(path[: len(start)] == start for start in unknown)
        if now.get(path) != wanted.get(path) and not (is_unread or is_unknown):
            yield Difference(path, now.get(path), wanted.get(path))


def overrides_for(running: RunningRelease, derived: Mapping[str, Any]) -> Values:
    """Returns the fewest overrides that turn the derived values into the running ones."""
    overrides: Values = {}
    for difference in differences(running, derived):
        overrides = merge(overrides, _override(difference, running))
    return overrides


def _override(difference: Difference, running: RunningRelease) -> Values:
    path, now, wanted = difference
    if now is not None:
        return nested(path, now)
    # A template tests a key of its own for emptiness, but copies a mapping such as `resources`.
    is_tested = isinstance(wanted, str) and ".".join(path) in running.chart_values.keys
    if is_tested or isinstance(wanted, list):
        return nested(path, type(wanted)())
    starts = (path[:end] for end in range(1, len(path)))
    removed = (it for it in starts if lookup(running.chart_values.given, it) is None)
    return nested(next(removed, path), None)


def mismatches(
    running: RunningRelease, plan: ReleasePlan, version: str, values: Mapping[str, Any]
) -> Iterator[Finding]:
    """Reports everything that the program would change by taking the release over.

    `version` is that of the chart to install. `values` are the plan's, with known Outputs resolved.
    """
    revision = running.revision
    for setting, now, wanted in (
        ("release_name", revision.name, plan.name),
        ("namespace", revision.namespace, plan.namespace),
        ("chart", revision.chart.get("name"), plan.chart),
    ):
        if now != wanted:
            message = f"The running release has {now!r}, and the program has {wanted!r}."
            fix = f"Set {setting} to {now}." if setting != "chart" else _OTHER_CHART
            yield ADOPTION_DIFFERS.finding(setting, message, fix)
    if not is_same_release(running.chart_version, version):
        key = "chart_version" if version == plan.version else "chart"
        message = f"Chart {running.chart_version} runs, and the program would install {version}."
        fix = f"Give the version that runs in {key}. Upgrade in a later update."
        yield ADOPTION_DIFFERS.finding(key, message, fix)
    if unset := placeholders_in(plan):
        yield unset
    elif found := list(differences(running, values)):
        lines = "".join(f"\n    {_described(it, plan)}" for it in found)
        yield ADOPTION_DIFFERS.finding("values", f"These values differ:{lines}")
    for item in plan.after:
        message = f"The program would add the {item['kind']} {name_of(item)}, to install a driver."
        fix = "Keep the drivers that run, as the program from `gpufleet import --project` does."
        yield ADOPTION_DIFFERS.finding("existing_drivers", message, fix)
    yield from running.unkept()


def placeholders_in(plan: ReleasePlan) -> Finding | None:
    """Reports the values that `import` left out, and that nobody has set since."""
    if not (unset := [spelt(("values", *place)) for place, _ in unset_secrets(plan.overrides)]):
        return None
    message = f"These values were left out, and are not set yet: {listed(unset)}."
    fix = f"With this stack selected, run: {SECRETS_COMMAND}"
    return ADOPTION_DIFFERS.finding("values", message, fix)


def _described(difference: Difference, plan: ReleasePlan) -> str:
    path, now, wanted = difference
    given = dict(stated(plan.overrides)).get(path)
    # What the program keeps secret is a secret in the cluster too.
    is_hidden = holds(given, Opaque) or (plan.is_secret and given is not None)

    def hidden(value: Any) -> Any:
        whole = nested(path, shown(masked(value) if is_hidden else value))
        return without_secrets(whole, dict(hidden_values(whole)))

    # A key that may be a secret hides its mapping, and so ends the path.
    shown_path = next(iter(dict(stated({"": hidden(True)}))))[1:]

    def written(value: Any) -> str:
        return "nothing" if is_empty(value) else json.dumps(lookup(hidden(value), shown_path))

    key = spelt(shown_path) or "values"
    return f"{key}: {written(now)} runs, and the program has {written(wanted)}"
