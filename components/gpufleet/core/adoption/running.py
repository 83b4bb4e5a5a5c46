"""The operator as it runs: its Helm release, together with what people have edited since."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from gpufleet.core import kinds
from gpufleet.core.adoption.hand_edits import policy_edits, undone_fields, without_blanks
from gpufleet.core.adoption.paths import Path, path_of
from gpufleet.core.chart import cluster_policy
from gpufleet.core.chart.keys import keys_of
from gpufleet.core.chart.lines import nearest_line
from gpufleet.core.chart.placement import DRIVER_IDENTITY, NFD_TOLERATIONS
from gpufleet.core.chart.values import ChartValues
from gpufleet.core.findings import Finding
from gpufleet.core.kube.commands import HELM_ON_CLUSTER, ON_CLUSTER
from gpufleet.core.kube.helm_revisions import Revision
from gpufleet.core.kube.objects import Object, name_of, namespace_of
from gpufleet.core.rules.base import error_rule
from gpufleet.core.values import Values, lookup, merge, nested, without
from gpufleet.core.versions import is_before

RELEASE_INTERRUPTED = error_rule("release-interrupted", on=kinds.RELEASES)(
    "An earlier update was stopped while Helm was at work, and Helm refuses to touch the operator "
    "until its unfinished revision is removed.",
    "Make sure that no other update is running, then run the command that the finding gives.",
)
ADOPTION_DIFFERS = error_rule("adoption-differs", on=())(
    "With `adopt`, the program must describe the operator as it runs, so that taking it over "
    "restarts nothing. It cannot be waived, because the ClusterPolicy would not follow.",
    "Give the running values in values, as `gpufleet import --project` writes them. Change them "
    "in a later update, whose preview says what that disturbs.",
)
ADOPTION_UNDOES_EDIT = error_rule("adoption-undoes-edit", on=[kinds.OPERATOR])(
    "The running operator has a change that no program can express, such as an edit by hand to its "
    "Deployment, or one that a post-renderer made. Taking it over would undo that change.",
    "Change its values with helm upgrade first, or waive this rule to lose the change.",
)

POLICY_CRDS = {
    "ClusterPolicy": "clusterpolicies.nvidia.com",
    "GPUCluster": "gpuclusters.nvidia.com",
}
_WORKERS_TOLERATIONS = "spec.template.spec.tolerations"
_CONFIG_MAP_FIELDS = {
    "devicePlugin": ("data",),
    "migManager": ("data",),
    "dcgmExporter": ("data", "dcgm-metrics.csv"),
}


@dataclass(frozen=True)
class RunningRelease:
    revision: Revision
    live: Sequence[tuple[Object, Object | None]] = ()
    """Each rendered object, with the one that the cluster has now."""
    policy_schema: Mapping[str, Any] = field(default_factory=dict)
    """The schema of a ClusterPolicy's spec in this cluster, or under DRA of a GPUCluster's."""
    deployed_before: Revision | None = None
    """The revision that Helm still counts as deployed, if `revision` is an upgrade that failed."""
    being_taken_over: Revision | None = None
    """The revision that gpufleet began to take over, if that has not succeeded yet."""

    @property
    def secret_of_last_owner(self) -> Object:
        """Returns Helm's record of the last revision that was not gpufleet's own attempt."""
        return (self.being_taken_over or self.revision).secret

    @property
    def chart_version(self) -> str:
        return str(self.revision.chart.get("version"))

    @property
    def operator_version(self) -> str:
        """The operator's version. A chart from GitHub has a dummy one, so its image tag counts."""
        if not is_before(self.chart_version, "20"):
            return self.chart_version.partition("+")[0]
        tag = lookup(self.revision.values, "operator.version")
        return str(tag or self.revision.chart.get("appVersion") or self.chart_version)

    @cached_property
    def defaults(self) -> Values:
        """The defaults of the installed chart. For keys that it lacks, those of its chart line."""
        known: Values = {}
        for path, key in keys_of(nearest_line(self.operator_version).name).items():
            if key.default is not None:
                known = merge(known, nested(path, key.default))
        return merge(known, self.revision.chart_defaults)

    @cached_property
    def values(self) -> Values:
        """The values that would give what runs now."""
        values = dict(self.revision.values)
        # The default NVIDIADriver comes last, because it overrules the ClusterPolicy.
        for rendered, live in sorted(self.live, key=lambda pair: pair[0]["kind"] == "NVIDIADriver"):
            if live and rendered["kind"] in POLICY_CRDS:
                values = self._with_policy_edits(values, rendered, live)
            for path, key in self._keys_behind(rendered).items() if live else ():
                now, before = lookup(live, path), lookup(rendered, path)
                if rendered["kind"] == "NVIDIADriver" and now is not None:
                    before = lookup(merge(self.defaults, values), key)
                if without_blanks(now) != without_blanks(before):
                    now = type(before)() if now is None else now
                    values = merge(without(values, key), nested(key, now))
        return values

    @cached_property
    def chart_values(self) -> ChartValues:
        return ChartValues(merge(self.defaults, self.values), self.operator_version)

    def unkept(self) -> Iterator[Finding]:
        """Reports the edits by hand that `values` cannot express, which any takeover would undo."""
        for rendered, live in self.live:
            kind, name = rendered["kind"], name_of(rendered)
            kept = tuple(".".join(path) for path in self._keys_behind(rendered))
            if live is None:
                changes = ["was deleted by hand"]
            else:
                undone = (it for it in undone_fields(rendered, live) if not it.startswith(kept))
                changes = [f"was edited by hand in {it}" for it in undone]
            for change in changes:
                message = f"The operator's {kind} {name} {change}, which taking it over would undo."
                yield ADOPTION_UNDOES_EDIT.finding(f"{kind}.{name}", message)

    def unsettled(self) -> Finding | None:
        """Returns a finding if the last revision is stuck or failed, so what runs is not known."""
        if (stuck := interruption_of(self.revision)) or not self.deployed_before:
            return stuck
        latest, number = self.revision, str(self.deployed_before.number)
        command = ["helm", "rollback", latest.name, number, f"--namespace={latest.namespace}"]
        message = f"The last upgrade of {latest.name} failed, so it is not known what runs."
        fix = f"Finish that upgrade with Helm, or go back: {shlex.join(command)} {HELM_ON_CLUSTER}"
        return ADOPTION_DIFFERS.finding("release", message, fix)

    def _keys_behind(self, rendered: Object) -> dict[Path, str]:
        """Maps each field that people often edit by hand to the key of the values that sets it."""
        kind, name = rendered["kind"], name_of(rendered)
        if kind == "NVIDIADriver" and name == "default":
            return {("spec", it): f"driver.{it}" for it in (*DRIVER_IDENTITY, "env", "args")}
        if kind == "DaemonSet" and name.endswith("-worker"):
            return {path_of(_WORKERS_TOLERATIONS): NFD_TOLERATIONS}
        return {
            path: f"{section}.config.data"
            for section, path in _CONFIG_MAP_FIELDS.items()
            if (kind, name) == ("ConfigMap", lookup(self.revision.values, f"{section}.config.name"))
        }

    def _with_policy_edits(self, values: Values, rendered: Object, live: Object) -> Values:
        keys = keys_of(nearest_line(self.operator_version).name)
        for path, now in policy_edits(rendered["spec"], live["spec"], self.policy_schema):
            for values_key, policy_key in cluster_policy.POLICY_KEY_OF.items():
                if path[: len(start := path_of(policy_key))] == start:
                    path = (*path_of(values_key), *path[len(start) :])
            if any(".".join(path[:end]) in keys for end in range(1, len(path) + 1)):
                values = without(values, path) if now is None else merge(values, nested(path, now))
        return values


def interruption_of(latest: Revision) -> Finding | None:
    if not latest.status.startswith("pending-"):
        return None
    # Removing the revision's record, unlike a rollback or an uninstall, touches no pod.
    where = [f"--namespace={namespace_of(latest.secret)}", ON_CLUSTER]
    command = shlex.join(["kubectl", "delete", "secret", name_of(latest.secret), *where])
    message = f"The Helm release {latest.name} is stuck in {latest.status}."
    fix = f"If no other update is running, run this, and then try again: {command}"
    return RELEASE_INTERRUPTED.finding("release", message, fix)
