"""`testing.run`, and so `plan`, apply transforms as the engine does."""

import pulumi
import pulumi_aws as aws
import pytest

from gpufleet import EksGpuNodePool, testing
from support import gpufleet

TEMPLATE = "aws:ec2/launchTemplate:LaunchTemplate"


def pool(name="gpus", **opts):
    opts = pulumi.ResourceOptions(**opts)
    return EksGpuNodePool(name, opts, cluster_name="prod", instance_types=["g6.xlarge"])


def changing(change):
    def transform(args):
        if args.type_ == TEMPLATE:
            return pulumi.ResourceTransformResult(args.props | change(args.props), args.opts)
        return None

    return transform


def appending(letter):
    return changing(lambda props: {"description": props.get("description", "") + letter})


def test_a_transform_reaches_its_own_components_children_alone():
    result = testing.run(lambda: [pool("a", transforms=[appending("x")]), pool("b")])
    assert [r.inputs.get("description") for r in result.of_type(TEMPLATE)] == ["x", None]


def test_the_nearest_transform_runs_first_and_the_stacks_last():
    def program():
        pulumi.runtime.register_resource_transform(appending("d"))
        opts = pulumi.ResourceOptions(transforms=[appending("c")])
        parent = pulumi.ComponentResource("my:index:App", "app", None, opts)
        pool(parent=parent, transforms=[appending("a"), appending("b")])

    assert testing.run(program).one(TEMPLATE).inputs["description"] == "abcd"


def test_options_change_too_and_the_rest_are_kept():
    def retain(args):
        more = pulumi.ResourceOptions(retain_on_delete=True, ignore_changes=["tags"])
        return pulumi.ResourceTransformResult(args.props, args.opts.merge(more))

    plain, changed = (
        testing.run(lambda t=t: pool(transforms=t)).one("NodeGroup") for t in ([], [retain])
    )
    assert (plain.retain_on_delete, changed.retain_on_delete) == (False, True)
    assert changed.ignore_changes == (*plain.ignore_changes, "tags")
    assert (changed.inputs, changed.depends_on) == (plain.inputs, plain.depends_on)


def test_a_transform_sees_the_options_and_what_an_earlier_one_set():
    seen = []

    def protect(args):
        more = pulumi.ResourceOptions(protect=True)
        return pulumi.ResourceTransformResult(args.props, args.opts.merge(more))

    opts = pulumi.ResourceOptions(
        delete_before_replace=True,
        replace_on_changes=["path"],
        custom_timeouts=pulumi.CustomTimeouts(create="5m"),
        transforms=[protect, lambda args: seen.append(args.opts)],
    )
    testing.run(lambda: aws.iam.Role("role", assume_role_policy="{}", opts=opts))
    (got,) = seen
    assert (got.protect, got.delete_before_replace, got.retain_on_delete) == (True, True, None)
    assert (got.replace_on_changes, got.custom_timeouts.create) == (["path"], "5m")


def test_a_secret_stays_one_and_the_mocks_see_the_change():
    def program():
        secret = changing(lambda _: {"userData": pulumi.Output.secret("hunter2"), "keyName": "k"})
        pulumi.export("key", pool(transforms=[secret]).launch_template.key_name)

    result = testing.run(program)
    assert result.one(TEMPLATE).inputs["userData"] == testing.SECRET
    assert result.outputs == {"key": "k"}


def test_many_transforms_can_wait_for_a_resource_that_is_declared_later():
    def program():
        later = []
        for number in range(40):
            pool(f"p{number}", transforms=[changing(lambda _: {"description": later[0].name})])
        first = aws.iam.Role("first", assume_role_policy="{}")
        later.append(aws.iam.Role("later", name="later", assume_role_policy=first.arn))

    templates = testing.run(program).of_type(TEMPLATE)
    assert [template.inputs["description"] for template in templates] == ["later"] * 40


def test_an_invoke_transform_is_applied():
    def other_cluster(args):
        renamed = {"name": "other"} if "name" in args.args else {}
        return pulumi.InvokeTransformResult(args.args | renamed, args.opts)

    def program():
        pulumi.runtime.register_invoke_transform(other_cluster)
        pulumi.export("kubeconfig", pool().kubeconfig)

    assert "https://other.cluster.invalid" in testing.run(program).outputs["kubeconfig"]


def test_a_failing_transform_fails_the_run_with_its_reason():
    def broken(_):
        raise ValueError("no such key")

    with pytest.raises(pulumi.RunError, match="A transform failed: no such key"):
        testing.run(lambda: pool(transforms=[broken]))


def test_plan_shows_the_transformed_inputs(tmp_path):
    (tmp_path / "Pulumi.yaml").write_text("name: mine\nruntime: python\n")
    (tmp_path / "__main__.py").write_text(
        "import pulumi, gpufleet\n"
        "keyed = lambda a: pulumi.ResourceTransformResult({**a.props, 'keyName': 'k'}, a.opts)\n"
        "opts = pulumi.ResourceOptions(transforms=[keyed])\n"
        "gpufleet.EksGpuNodePool('a', opts, cluster_name='c', instance_types=['g6.xlarge'])\n"
    )
    resources = gpufleet("plan", "dev", "--json", cwd=tmp_path).json["resources"]
    assert [r["inputs"]["keyName"] for r in resources if r["type"] == TEMPLATE] == ["k"]
