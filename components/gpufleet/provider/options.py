"""Turns the options that the engine sends into those that a Python program would give."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pulumi
import pulumi_kubernetes  # noqa: F401  (the SDK rebuilds only providers of imported packages)
from pulumi.provider.server import ProviderServicer, _create_provider_resource
from pulumi.resource import DependencyProviderResource, DependencyResource
from pulumi.runtime import rpc

from gpufleet.core.deployed.state import Identity
from gpufleet.core.findings import ServiceError
from gpufleet.engine.environment import id_of, is_about_to_be_created

_DYNAMIC_PACKAGE = "pulumi-python"


class Options:
    """Reads the resource options of all the components of one program."""

    def __init__(self, own_urns: Sequence[str]) -> None:
        """Takes the URNs that this plugin's provider may have, the likeliest first."""
        self._own_urns = own_urns
        self._own: pulumi.ProviderResource | None = None
        self._providers: dict[tuple[str, bool], pulumi.ProviderResource] = {}
        self._dependencies: dict[str, pulumi.Resource] = {}

    async def read(self, request: Any) -> pulumi.ResourceOptions:
        """Returns the options in one of the engine's requests to construct a component."""
        given = dict(request.providers)
        request.ClearField("providers")  # Otherwise the SDK makes new objects for them each time.
        opts = ProviderServicer._construct_options(request)
        if opts.parent:
            # The SDK reads these attributes of any parent, but its placeholder for one lacks them.
            parent_name = Identity.of(request.parent).name
            vars(opts.parent).update(_name=parent_name, _aliases=[], _protect=None)
        opts.providers = {name: self._provider(name, ref) for name, ref in given.items()}
        self._own = self._own or await self._find_own_provider()
        opts.providers |= {_DYNAMIC_PACKAGE: self._own}
        opts.depends_on = [await self._dependency(urn) for urn in sorted(request.dependencies)]
        # The SDK turns an unset option into False, which the children would then inherit.
        opts.protect, opts.retain_on_delete = opts.protect or None, opts.retain_on_delete or None
        return opts

    def _provider(self, package: str, reference: str) -> pulumi.ProviderResource:
        """Returns one object for each provider, because the checks tell clusters apart by it."""
        # Until a provider's package is imported, the SDK can make only a placeholder for it.
        key = (reference, rpc.get_resource_package(package, "") is not None)
        if key not in self._providers:
            self._providers[key] = _create_provider_resource(reference)
        return self._providers[key]

    async def _dependency(self, urn: str) -> pulumi.Resource:
        """Returns a placeholder for a resource that the component depends on."""
        if urn not in self._dependencies:
            self._dependencies[urn] = resource = DependencyResource(urn)
            with suppress(ServiceError):
                if pulumi.runtime.is_dry_run() and await is_about_to_be_created(urn):
                    # An unknown ID makes a look-up wait, as it must for a cluster that is new.
                    resource.__dict__["id"] = pulumi.Output.from_input(pulumi.UNKNOWN)
        return self._dependencies[urn]

    async def _find_own_provider(self) -> pulumi.ProviderResource:
        """Returns this plugin's provider, relabelled so that dynamic resources are sent to it."""
        for urn in self._own_urns:
            with suppress(ServiceError):
                provider = DependencyProviderResource(f"{urn}::{await id_of(urn)}")
                provider.package = _DYNAMIC_PACKAGE
                return provider
        raise ServiceError("This Pulumi does not tell a provider its own name. Upgrade Pulumi.")
