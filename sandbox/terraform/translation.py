"""Writes a Pulumi program's cloud resources as a Terraform configuration."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gpufleet.testing import Resource, clouds

TERRAFORM_TYPES = {
    "aws:autoscaling/tag:Tag": "aws_autoscaling_group_tag",
    "aws:ec2/launchTemplate:LaunchTemplate": "aws_launch_template",
    "aws:ec2/placementGroup:PlacementGroup": "aws_placement_group",
    "aws:ec2/securityGroup:SecurityGroup": "aws_security_group",
    "aws:eks/addon:Addon": "aws_eks_addon",
    "aws:eks/nodeGroup:NodeGroup": "aws_eks_node_group",
    "aws:eks/podIdentityAssociation:PodIdentityAssociation": "aws_eks_pod_identity_association",
    "aws:iam/role:Role": "aws_iam_role",
    "aws:iam/rolePolicy:RolePolicy": "aws_iam_role_policy",
    "aws:iam/rolePolicyAttachment:RolePolicyAttachment": "aws_iam_role_policy_attachment",
    "azure:containerservice/kubernetesClusterNodePool:KubernetesClusterNodePool": (
        "azurerm_kubernetes_cluster_node_pool"
    ),
    "gcp:container/nodePool:NodePool": "google_container_node_pool",
}

# The inputs that can come from another resource, and the output that each would come from.
_REFERENCES = {
    "launchTemplate.id": "id",
    "launchTemplate.version": "latestVersion",
    "nodeRoleArn": "arn",
    "role": "name",
}


def configuration(resources: Iterable[Resource], schemas: Mapping[str, Any]) -> dict[str, Any]:
    """:param schemas: The providers' schema for each Terraform type."""
    by_name = {resource.name: resource for resource in resources if resource.custom}
    document: dict[str, dict[str, Any]] = {}
    for name, resource in by_name.items():
        kind = TERRAFORM_TYPES[resource.type]
        sources = [by_name[other] for other in resource.depends_on if other in by_name]
        body = in_terraform_names(_with_references(resource.inputs, sources), schemas[kind])
        if schemas[kind]["attributes"].get("name", {}).get("required"):
            body.setdefault("name", name)  # Pulumi makes one up.
        if ignored := [_terraform_path(path, schemas[kind]) for path in resource.ignore_changes]:
            body["lifecycle"] = {"ignore_changes": ignored}
        document.setdefault(kind, {})[name] = body
    return {"resource": document}


def in_terraform_names(inputs: Mapping[str, Any], block: Mapping[str, Any]) -> dict[str, Any]:
    """Pulumi spells names in camelCase and makes repeated blocks plural. Unknown names are kept."""
    translated = {}
    for key, value in inputs.items():
        name, inner = _look_up(key, block)
        if inner is None:
            translated[name] = _attribute(value, block.get("attributes", {}).get(name, {}))
        else:
            items = value if isinstance(value, list) else [value]
            translated[name] = [in_terraform_names(item, inner) for item in items]
    return translated


def _attribute(value: Any, schema: Mapping[str, Any]) -> Any:
    """In JSON, an object in a set, such as a security group's rule, must state every field."""
    match schema.get("type"):
        case ["set", ["object", fields]]:
            return [dict.fromkeys(fields) | in_terraform_names(item, {}) for item in value]
    return value


def _look_up(key: str, block: Mapping[str, Any]) -> tuple[str, Mapping[str, Any] | None]:
    """Terraform's name for an input, and its schema if it is a nested block."""
    blocks, snake = block.get("block_types", {}), _snake_case(key)
    for name in (snake, snake.removesuffix("s")):
        if name in blocks:
            return name, blocks[name]["block"]
    return snake, None


def _snake_case(key: str) -> str:
    return re.sub(r"[A-Z]", lambda letter: f"_{letter[0].lower()}", key)


def _terraform_path(path: str, block: Mapping[str, Any]) -> str:
    """Where Pulumi has one nested object, Terraform has a list of one block."""
    key, _, rest = path.partition(".")
    name, inner = _look_up(key, block)
    return f"{name}[0].{_terraform_path(rest, inner or {})}" if rest else name


def _with_references(value: Any, sources: Sequence[Resource], path: str = "") -> Any:
    """Puts a reference in place of each value that the mocks made up for one of `sources`."""
    if isinstance(value, dict):
        return {
            key: _with_references(item, sources, f"{path}.{key}" if path else key)
            for key, item in value.items()
        }
    if output := _REFERENCES.get(path):
        for source in sources:
            id_, computed = clouds.created(source.type, source.name, source.inputs)
            if value == str({"id": id_, **computed}.get(output)):
                return f"${{{TERRAFORM_TYPES[source.type]}.{source.name}.{_snake_case(output)}}}"
    return value
