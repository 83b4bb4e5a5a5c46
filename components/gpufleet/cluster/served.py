"""Finds out whether a cluster serves a kind that another project's CRD defines."""

from contextlib import suppress

from gpufleet.cluster.client import Forbidden, Reader
from gpufleet.core.kube.objects import CRDS
from gpufleet.core.values import lookup, mappings_in


def lacks_kind(api_version: str, kind: str, reader: Reader) -> bool:
    group, _, version = api_version.partition("/")
    # A new CRD can take seconds to be served, and the provider waits that long by itself.
    with suppress(Forbidden):
        versions = lookup(reader.get(f"{CRDS}/{kind.lower()}s.{group}"), "spec.versions")
        return not any(
            it.get("name") == version and it.get("served") for it in mappings_in(versions)
        )
    return not is_served(api_version, kind, reader)


def is_served(api_version: str, kind: str, reader: Reader) -> bool:
    served = reader.get(f"/apis/{api_version}") or {}  # Every account may read this list.
    return kind in (it.get("kind") for it in served.get("resources") or ())
