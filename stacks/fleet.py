"""A stack's own pools beside existing ones, two of which may be in a migration."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, Required

import pulumi

import gpufleet
from gpufleet.arguments.pools import bare_pools
from gpufleet.arguments.validation import default, strict_keys
from gpufleet.core.findings import Problems
from gpufleet.migration.settings import MigrationSettings, StageName
from stacks import common


@strict_keys
class MigrationConfig(MigrationSettings, total=False):
    old: Required[str]
    new: Required[str]


@strict_keys
class FleetConfig(common.OperatorStackConfig, total=False):
    existing_pools: common.OptionalPools[common.BarePoolConfig]
    migration: Annotated[MigrationConfig | None, default(None)]
    stage: Annotated[StageName | None, default(None)]


def deploy(config: FleetConfig, own: Mapping[str, partial[Any]], platform: str) -> None:
    """:param platform: Of the existing pools that name none."""
    problems = Problems(common.subject())
    bare = bare_pools(config["existing_pools"], platform, problems, "existing_pools")
    _check(config, [*own, *config["existing_pools"]], problems)
    problems.refuse_if_any()
    sources: dict[str, Any] = {**own, **{pool.name: pool for pool in bare}}
    settings: dict[str, Any] = dict(config["migration"] or {})
    moving = {side: sources.pop(settings[side]) for side in ("old", "new") if settings}
    members: list[Any] = common.build_pools(
        {name: source.keywords for name, source in own.items() if name in sources},
        lambda name, _: own[name](),
    )
    members += [pool for pool in bare if pool.name in sources]
    if moving:
        settings |= {**moving, **common.cluster_of(config), "stage": config["stage"]}
        members.append(gpufleet.GpuOsMigration("migration", **settings))
        pulumi.export("stage", config["stage"])
    common.install_operator(config, members)
    common.export_pools(members)


def _check(config: FleetConfig, names: list[str], problems: Problems) -> None:
    if not names:
        problems.add("pools", "The stack has no pool.", "Add one to pools or existing_pools.")
    for name in {name for name in names if names.count(name) > 1}:
        problems.add("existing_pools", f"{name!r} is in pools too.", "Rename one of them.")
    migration = config["migration"]
    if migration is None:
        if config["stage"]:
            problems.add("stage", "There is no migration.", "Remove stage, or set migration.")
        return
    if config["stage"] is None:
        problems.add("stage", "The migration needs its stage.", "Set stage to start.")
    for side, name in (("old", migration["old"]), ("new", migration["new"])):
        if name not in names:
            problems.add_unknown(f"migration.{side}", name, "one of the stack's pools", names)
    if migration["old"] == migration["new"]:
        problems.add("migration.new", "It is the old pool.", "Add a pool to move to.")
