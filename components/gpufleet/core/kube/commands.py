"""Makes each command that gpufleet prints name its cluster.

A message is written with `ON_CLUSTER` in its command, and whoever knows the cluster fills that in.
A command that is left as it is fails, instead of acting on whichever context is current.
"""

import re
import shlex
from dataclasses import replace
from typing import NamedTuple

from gpufleet.core.findings import Finding
from gpufleet.core.patterns import regex

ON_CLUSTER = "--context=CONTEXT"
"""For kubectl, oc and gpufleet itself."""
HELM_ON_CLUSTER = "--kube-context=CONTEXT"

_PLACEHOLDER = regex(r"(--(?:kube-)?context)=CONTEXT\b")


class ClusterAddress(NamedTuple):
    """How a person's own kubectl reaches a cluster."""

    context: str | None = None
    kubeconfig: str | None = None
    """A path. None means the usual kubeconfig."""

    def put_in(self, text: str) -> str:
        def options(placeholder: re.Match[str]) -> str:
            file = [f"--kubeconfig={self.kubeconfig}"] if self.kubeconfig else []
            return shlex.join([*file, f"{placeholder[1]}={self.context or 'CONTEXT'}"])

        return _PLACEHOLDER.sub(options, text)

    def put_in_finding(self, finding: Finding) -> Finding:
        return replace(finding, message=self.put_in(finding.message), fix=self.put_in(finding.fix))
