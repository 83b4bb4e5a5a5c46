"""Reads a ClusterPolicy as the values that would produce it."""

from collections.abc import Iterator

from gpufleet.core.chart import cluster_policy
from gpufleet.core.helm_yaml import Located
from gpufleet.core.inputs import templates
from gpufleet.core.inputs.layers import ValuesLayer, place_in, under
from gpufleet.core.inputs.neighbours import Context
from gpufleet.core.inputs.release import Release
from gpufleet.core.kube.objects import helm_release_of


def read(policy: Located, context: Context) -> Iterator[Release]:
    release = Release(
        context.files,
        policy.start,
        helm_release_of(policy),
        template_syntax=templates.ACTION_OR_VARIABLE,
        is_policy=True,
    )
    spec, place = policy.get("spec"), place_in(policy, "spec", policy.start)
    release.require_fixed_keys(policy if spec is None else spec)
    if "spec" not in policy and not release.failure:
        return  # It only names the object, as a test does that waits for it.
    release.note_version(cluster_policy.chart_version_of(policy))
    if release.is_unknown(spec):
        release.add_gap("the expression in spec", place)
    release.note_repeats(spec if isinstance(spec, Located) else {})
    values = release.with_placeholders(cluster_policy.values_of(policy), place)
    release.layers.append(ValuesLayer(place, values, spec, under("spec")))
    yield release
