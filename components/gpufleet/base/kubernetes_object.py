"""A manifest as a Pulumi resource."""

from collections.abc import Mapping
from typing import Any

import pulumi


class KubernetesObject(pulumi.CustomResource):
    """Any Kubernetes object. It has the SDK's own type token, but imports no large typed module."""

    metadata: pulumi.Output[dict[str, Any]]

    def __init__(
        self,
        name: str,
        manifest: Mapping[str, Any],
        opts: pulumi.ResourceOptions,
        *,
        patch: bool = False,
    ) -> None:
        """Creates the object, or with `patch` sets these fields on one that someone else made."""
        group = "core/v1" if manifest["apiVersion"] == "v1" else manifest["apiVersion"]
        token = f"kubernetes:{group}:{manifest['kind']}{'Patch' if patch else ''}"
        more = pulumi.ResourceOptions()
        if manifest["kind"] == "Secret":
            more.additional_secret_outputs = ["data", "stringData"]
        elif manifest["kind"] == "Namespace":
            # As one resource under either type, it outlives a change of `existing_namespace`.
            other = token.removesuffix("Patch") if patch else f"{token}Patch"
            more.aliases = [pulumi.Alias(type_=other)]
            # Whoever made it, other people may have put objects in it since.
            more.retain_on_delete = None if patch else True
        elif manifest["kind"] == "NVIDIADriver":
            more.replace_on_changes = ["spec.driverType", "spec.usePrecompiled"]
            more.delete_before_replace = True
        super().__init__(token, name, dict(manifest), opts.merge(more))
