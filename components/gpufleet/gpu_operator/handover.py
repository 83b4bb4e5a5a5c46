"""Lets Pulumi's Helm resource be created over a release that exists.

Pulumi's `import_` option cannot do it in one update, because Helm does not record where a chart
came from. But `helm install --replace` adopts a release's objects as they are, and continues its
history, if the last revision has failed. So that revision is marked as failed while Helm works.
If the update stops there, the mark stays. Helm can still upgrade, roll back and uninstall the
release, and the next update carries on.
"""

from typing import Any

import pulumi

from gpufleet.cluster.client import Writer
from gpufleet.cluster.operator import revisions
from gpufleet.core.deployed.state import HELM_RELEASE
from gpufleet.core.findings import ServiceError
from gpufleet.core.kube.helm_revisions import TAKEOVER_MARK, Revision
from gpufleet.core.kube.objects import namespace_of
from gpufleet.engine.cluster import Route
from gpufleet.engine.run import Case
from gpufleet.engine.sdk import in_thread


class Handover:
    def __init__(self, case: Case, route: Route, revision: Revision) -> None:
        """Remembers the Helm revision that the program was compared with."""
        self._case, self._route, self._revision = case, route, revision

    async def begin(self, _: pulumi.ResourceTransformArgs) -> None:
        """Marks the revision, just before Pulumi creates the release, and plans to unmark it."""
        if namespace_of(self._revision.secret) != self._revision.namespace:
            return  # Helm does not see a record that Flux kept in another namespace.
        try:
            await in_thread(self._mark)
        except ServiceError as reason:
            # Helm then refuses the name, which stops the update with nothing changed.
            pulumi.log.error(f"The release cannot be taken over. {reason}", self._case.resource)
        else:
            ending: Any = self._end()
            pulumi.Output.from_input(ending)  # Pulumi waits for every Output.

    async def _end(self) -> None:
        release = next(it.resource for it in self._case.children if it.type == HELM_RELEASE)
        await release.urn.future()  # If the release fails, Pulumi ends the program here.
        try:
            await in_thread(self._unmark)
        except ServiceError as reason:
            pulumi.log.warn(f"Helm's history still shows a failed revision. {reason}", release)

    def _mark(self) -> None:
        revision = self._revision
        with Writer(*self._route) as cluster:
            latest = revisions(cluster, revision.name, revision.namespace)[-1:]
            if [it.number for it in latest] != [revision.number]:
                raise ServiceError("Something else has just changed it. Run pulumi up again.")
            if revision.status != "failed":
                cluster.patch(
                    revision.path,
                    revision.patch_for("failed", TAKEOVER_MARK + revision.description),
                )

    def _unmark(self) -> None:
        """Leaves the history as an upgrade would, or as it was if `--target` skipped this."""
        with Writer(*self._route) as cluster:
            found = revisions(cluster, self._revision.name, self._revision.namespace)
            is_taken = any(revision.status == "deployed" for revision in found[-1:])
            for revision in found:
                if revision.description.startswith(TAKEOVER_MARK):
                    status = "superseded" if is_taken else "deployed"
                    description = revision.description.removeprefix(TAKEOVER_MARK)
                    cluster.patch(revision.path, revision.patch_for(status, description))
