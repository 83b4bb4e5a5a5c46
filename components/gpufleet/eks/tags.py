"""Brings a node group's `tags` to its new instances, without rolling the running ones.

Instances get their tags from the launch template, but EKS rolls a group for any new version of
that. So the template keeps its tags until the nodes roll for another reason. Meanwhile each tag
that differs goes on the group's Auto Scaling group, whose value wins on a new instance.
"""

import hashlib
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import pulumi
import pulumi_aws as aws

from gpufleet.core.plan.changes import changed_keys
from gpufleet.core.plan.impact import Effect
from gpufleet.core.text import listed
from gpufleet.core.values import Opaque, lookup, mappings_in
from gpufleet.eks.impact import TEMPLATE, takes_the_nodes
from gpufleet.eks.login import deployed_group
from gpufleet.engine.checks import Case, Edit, Results, note

RESOURCE_TAG = "k8s.io/cluster-autoscaler/node-template/resources/"
TAINT_TAG = "k8s.io/cluster-autoscaler/node-template/taint/"
# The template's own tags make no new version, but a preview would show one, and so a roll.
TEMPLATE_PATHS = ("tagSpecifications", "tags")
_GROUP_TAG = "aws:autoscaling/tag:Tag"


def of_instances(pool: str, tags: Mapping[str, Any]) -> dict[str, Any]:
    return {"Name": pool, **tags}


async def check(case: Case, tags: Mapping[str, Any], group: aws.eks.NodeGroup) -> Results:
    """Decides where each tag goes. It must run after the checks that find what the update does."""
    template = case.deployed(TEMPLATE, "template")
    if not (template and deployed_group(case)):
        yield Edit("template", _let_tags_change)
        return
    if gets_new_nodes := takes_the_nodes(case.impacts):
        yield Edit("template", _let_tags_change)
    given = of_instances(case.name, tags)
    wanted, in_template = await case.comparable(given), _instance_tags_in(template)
    overdue = []
    for key, value in wanted.items():
        on_group = case.deployed(_GROUP_TAG, _suffix(key))
        is_behind = in_template is not None and changed_keys(in_template.get(key), value)
        if on_group or (is_behind and not gets_new_nodes):
            opts = pulumi.ResourceOptions(parent=case.resource)
            yield partial(declare, case.name, group, key, given[key], opts)
        if on_group and changed_keys(lookup(on_group, "tag.value", Opaque()), value):
            overdue.append(key)
    if overdue and gets_new_nodes and Effect.REPLACES_POOL not in case.effects:
        text = (
            f"Pool {case.name!r} rolls before its Auto Scaling group gets the new value of "
            f"{listed(overdue)}, so the nodes of this roll get the old one. To avoid that, change "
            "`tags` in an update of its own first."
        )
        yield note(case, text)
    elif not gets_new_nodes and changed_keys(_own_tags(case), await case.comparable(dict(tags))):
        text = (
            f"Pool {case.name!r} keeps its nodes. New instances get the added and changed `tags`. "
            "The rest waits until the nodes next roll: running instances, disks and removed tags."
        )
        yield note(case, text)


def _own_tags(case: Case) -> Any:
    if not isinstance(tags := deployed_group(case).get("tags"), Mapping):
        return tags
    return {key: value for key, value in tags.items() if not key.startswith(RESOURCE_TAG)}


def _instance_tags_in(template: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """Returns None if they are a secret, which an offline plan cannot read."""
    if isinstance(given := template.get("tagSpecifications"), Opaque):
        return None
    found = (it.get("tags") for it in mappings_in(given) if it.get("resourceType") == "instance")
    tags = next(found, None) or {}
    return tags if isinstance(tags, Mapping) else None


def _let_tags_change(args: pulumi.ResourceTransformArgs) -> None:
    paths = args.opts.ignore_changes or ()
    args.opts.ignore_changes = [path for path in paths if path not in TEMPLATE_PATHS]


def _suffix(key: str) -> str:
    """Names a tag's resource. The digest tells apart keys that differ only in punctuation."""
    digest = hashlib.sha256(key.encode()).hexdigest()[:6]
    return f"tag-{re.sub(r'[^A-Za-z0-9]+', '_', key)}_{digest}"


def group_name_of(group: aws.eks.NodeGroup) -> pulumi.Output[str]:
    """Returns the name of the Auto Scaling group that EKS has made for a node group."""

    def name_in(resources: Any) -> str:
        # A user's mocks may list none.
        return str(resources[0]["autoscaling_groups"][0]["name"]) if resources else ""

    return group.resources.apply(name_in)


def declare(
    prefix: str, group: aws.eks.NodeGroup, key: str, value: Any, opts: pulumi.ResourceOptions
) -> aws.autoscaling.Tag:
    """Declares a tag on a node group's Auto Scaling group. `prefix` starts its name."""
    return aws.autoscaling.Tag(
        f"{prefix}-{_suffix(key)}",
        autoscaling_group_name=group_name_of(group),
        tag={"key": key, "value": value, "propagate_at_launch": True},
        opts=opts,
    )
