"""What the dynamic providers share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import pulumi
from pulumi import dynamic

from gpufleet.base.target import ClusterTarget
from gpufleet.cluster.client import Writer
from gpufleet.cluster.kubeconfig import address_of
from gpufleet.core.findings import Refused
from gpufleet.engine import sdk
from gpufleet.engine.errors import report_errors_briefly

Props = dict[str, Any]


def changed(olds: Props, news: Props, keys: Iterable[str]) -> list[str]:
    """Returns the keys that differ. Pulumi's own diff would count the pickled provider too."""
    return [key for key in keys if olds.get(key) != news.get(key)]


def is_known(value: Any) -> bool:
    """Whether a value is there. A preview lacks what another resource has yet to produce."""
    return not sdk.contains_unknowns(value) and value != sdk.UNKNOWN_TEXT


def failures(news: Props, key: str, reasons: Iterable[str]) -> dynamic.CheckResult:
    return dynamic.CheckResult(news, [dynamic.CheckFailure(key, reason) for reason in reasons])


@contextmanager
def connected(props: Props) -> Iterator[Writer]:
    """Connects to the cluster in `props`, and puts its name in the commands of any refusal."""
    login = props.get("kubeconfig"), props.get("context")
    try:
        with Writer(*login) as cluster:
            yield cluster
    except Refused as refused:
        findings = map(address_of(*login).put_in_finding, refused.findings)
        raise Refused(refused.subject, findings) from None


class Provider(dynamic.ResourceProvider):
    def configure(self, _request: dynamic.ConfigureRequest) -> None:
        report_errors_briefly()


class RerunProvider(Provider):
    """Runs a check or a wait in `create`, and runs it again whenever one of `inputs` changes."""

    inputs: ClassVar[tuple[str, ...]]

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=bool(changed(olds, news, self.inputs)))

    def update(self, _id: str, _olds: Props, news: Props) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(self.create(news).outs or {})


class ClusterResource(dynamic.Resource):
    """A dynamic resource that reaches a cluster with credentials of its own."""

    _provider_class: ClassVar[type[dynamic.ResourceProvider]]

    def __init__(
        self, name: str, cluster: ClusterTarget, props: Props, opts: pulumi.ResourceOptions
    ) -> None:
        login = {"kubeconfig": cluster.kubeconfig, "context": cluster.context}
        secret = pulumi.ResourceOptions(additional_secret_outputs=["kubeconfig"])
        super().__init__(self._provider_class(), name, {**login, **props}, opts.merge(secret))
