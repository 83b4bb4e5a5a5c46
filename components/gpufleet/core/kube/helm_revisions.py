"""Helm's record of one revision of a release, which it keeps in a Secret."""

import base64
import gzip
import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import yaml

from gpufleet.core import yaml_text
from gpufleet.core.findings import ServiceError
from gpufleet.core.kube.objects import Object, labels_of, name_of, namespace_of
from gpufleet.core.values import lookup, mappings_in, merge

TAKEOVER_MARK = "Nothing failed: gpufleet is taking this release over. Before: "
"""Starts the description of a revision that gpufleet has marked as failed."""


@dataclass(frozen=True)
class Revision:
    secret: Object

    @property
    def name(self) -> str:
        return labels_of(self.secret)["name"]

    @property
    def number(self) -> int:
        return int(labels_of(self.secret)["version"])

    @property
    def status(self) -> str:
        return labels_of(self.secret).get("status", "")

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{namespace_of(self.secret)}/secrets/{name_of(self.secret)}"

    @cached_property
    def _record(self) -> Mapping[str, Any]:
        try:
            packed = base64.b64decode(base64.b64decode(self.secret["data"]["release"]))
            return dict(json.loads(gzip.decompress(packed)))
        except (LookupError, TypeError, ValueError, OSError, EOFError, zlib.error):
            raise self._damage() from None

    @property
    def namespace(self) -> str:
        """Where the release is installed. Flux may keep the Secret elsewhere."""
        return str(self._record.get("namespace"))

    @property
    def description(self) -> str:
        return lookup(self._record, "info.description") or ""

    @property
    def chart(self) -> Mapping[str, Any]:
        """The chart's `name`, `version` and `annotations`."""
        return lookup(self._record, "chart.metadata") or {}

    @property
    def chart_defaults(self) -> Mapping[str, Any]:
        """The chart's values file, together with those of the subcharts that are on."""
        return lookup(self._record, "chart.values") or {}

    @property
    def values(self) -> Mapping[str, Any]:
        return self._record.get("config") or {}

    @cached_property
    def objects(self) -> list[Object]:
        """What the chart rendered, without its hooks."""
        try:
            return mappings_in(yaml_text.load_all(self._record.get("manifest", ""), _Loader))
        except yaml.YAMLError:
            raise self._damage() from None

    def patch_for(self, status: str, description: str) -> dict[str, Any]:
        """A merge patch of the Secret, which fails if that has changed since it was read."""
        record = merge(self._record, {"info": {"status": status, "description": description}})
        packed = base64.b64encode(gzip.compress(json.dumps(record).encode()))
        unchanged = {"resourceVersion": self.secret["metadata"]["resourceVersion"]}
        return {
            "metadata": {**unchanged, "labels": {"status": status}},
            "data": {"release": base64.b64encode(packed).decode()},
        }

    def _damage(self) -> ServiceError:
        # The parser's own message might quote the values.
        return ServiceError(f"Helm's record in the Secret {name_of(self.secret)} is damaged.")


class _Loader(yaml_text.Loader):
    """Helm accepts a key that a template writes twice, as the chart does with some labels."""

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        yaml.constructor.SafeConstructor.flatten_mapping(self, node)
