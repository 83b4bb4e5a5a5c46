"""A stack's own pools beside existing ones, two of which may be in a migration."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Annotated, Any, Required

import pulumi

import gpufleet
from gpufleet import Refused
from gpufleet.config import (
    OptionalPools,
    build_pools,
    default,
    raise_together,
    refusal,
    unknown_name,
)
from gpufleet.migration.settings import MigrationSettings, StageName
from stacks.shared import described, operator


class MigrationConfig(MigrationSettings, total=False):
    old: Required[str]
    new: Required[str]


class FleetConfig(operator.OperatorStackConfig, total=False):
    existing_pools: OptionalPools[described.DescribedPool]
    migration: Annotated[MigrationConfig | None, default(None)]
    stage: Annotated[StageName | None, default(None)]


def deploy(
    config: FleetConfig,
    pools: Mapping[str, Mapping[str, Any]],
    component: partial[Any],
    platform: str,
) -> list[Any]:
    """Builds `component` for each pool, and installs the operator for those and the existing ones.

    Returns what the operator serves: pools, and the migration if there is one.

    :param platform: For the existing pools that name none.
    """
    existing = described.build(config["existing_pools"], platform, "existing_pools")
    raise_together(_mistakes(config, [*pools, *config["existing_pools"]]))
    migration = config["migration"]
    moving = (migration["old"], migration["new"]) if migration else ()

    staying = {name: settings for name, settings in pools.items() if name not in moving}
    members = [*build_pools(staying, component), *(p for p in existing if p.name not in moving)]
    if migration:
        # The migration builds a pool itself, at the stages in which it should exist.
        sources: dict[str, Any] = {pool.name: pool for pool in existing}
        sources |= {name: partial(component, name, **settings) for name, settings in pools.items()}
        args: Any = {**migration, **operator.cluster_of(config), "stage": config["stage"]}
        args |= {"old": sources[migration["old"]], "new": sources[migration["new"]]}
        members.append(gpufleet.GpuOsMigration("migration", **args))
        pulumi.export("stage", config["stage"])

    operator.install_operator(config, members)
    operator.export_pools(config, members)
    return members


def _mistakes(config: FleetConfig, names: list[str]) -> Iterator[Refused]:
    if not names:
        yield refusal("pools", "The stack has no pool.", "Add one to pools or existing_pools.")
    for name in {name for name in names if names.count(name) > 1}:
        yield refusal("existing_pools", f"{name!r} is in pools too.", "Rename one of them.")
    migration = config["migration"]
    if migration is None:
        if config["stage"]:
            yield refusal("stage", "There is no migration.", "Remove stage, or set migration.")
        return
    if config["stage"] is None:
        yield refusal("stage", "The migration needs its stage.", "Set stage to start.")
    for side, name in (("old", migration["old"]), ("new", migration["new"])):
        if name not in names:
            yield unknown_name(f"migration.{side}", name, "one of the stack's pools", names)
    if migration["old"] == migration["new"]:
        yield refusal("migration.new", "It is the old pool.", "Add a pool to move to.")
