"""What the dynamic providers share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

import pulumi
from pulumi import dynamic

from gpufleet.base.errors import report_errors_briefly

if TYPE_CHECKING:
    from gpufleet.cluster.client import Writer
    from gpufleet.cluster.target import ClusterTarget

Props = dict[str, Any]


def changed(olds: Props, news: Props, keys: Iterable[str]) -> list[str]:
    """Pulumi's own diff would also count the pickled provider, which an upgrade changes."""
    return [key for key in keys if olds.get(key) != news.get(key)]


def is_known(value: Any) -> bool:
    """False in a preview, for what another resource has yet to produce."""
    return not pulumi.output.contains_unknowns(value) and value != pulumi.runtime.rpc.UNKNOWN


def failures(news: Props, key: str, reasons: Iterable[str]) -> dynamic.CheckResult:
    return dynamic.CheckResult(news, [dynamic.CheckFailure(key, reason) for reason in reasons])


@contextmanager
def connected(props: Props) -> Iterator["Writer"]:
    """The cluster that `kubeconfig` and `context` name."""
    from gpufleet.cluster import client  # noqa: PLC0415  (a large import that a preview does not need)

    with client.Writer(props.get("kubeconfig"), props.get("context")) as cluster:
        yield cluster


class Provider(dynamic.ResourceProvider):
    def configure(self, _request: dynamic.ConfigureRequest) -> None:
        report_errors_briefly()


class ClusterResource(dynamic.Resource):
    """A dynamic resource that reaches a cluster with credentials of its own."""

    _provider_class: ClassVar[type[dynamic.ResourceProvider]]

    def __init__(
        self, name: str, cluster: "ClusterTarget", props: Props, opts: pulumi.ResourceOptions
    ) -> None:
        login = {"kubeconfig": cluster.kubeconfig, "context": cluster.context}
        secret = pulumi.ResourceOptions(additional_secret_outputs=["kubeconfig"])
        super().__init__(self._provider_class(), name, {**login, **props}, opts.merge(secret))
