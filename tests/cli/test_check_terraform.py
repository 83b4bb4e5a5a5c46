"""`helm_release` resources, and how far their expressions are worked out."""

import pytest

from support.gitops import BAD, GOOD

OTHER_FILES = {
    "good.yaml": GOOD,
    "v.tftpl": "toolkit: {enabled: false}\ndriver:\n  enabled: ${on}\n",
    "locals.tf": (
        "locals {\n  off = { toolkit = { enabled = false } }\n"
        '  set = { "driver.enabled" = true }\n}\n'
        'variable "on" { default = true }\nvariable "chart" { default = "v25.10.1" }\n'
    ),
}
GOOD_FILE = 'values = [file("${path.module}/good.yaml")]\n'
SET = 'name = "driver.enabled"\nvalue = {}\n'


def release(body, chart='"gpu-operator"'):
    return f'resource "helm_release" "gpu" {{\nname = "gpu"\nchart = {chart}\n{body}\n}}\n'


@pytest.fixture
def check_terraform(check_tree):
    def run(body, **more):
        files = {**OTHER_FILES, "main.tf": release(body), **more}
        return check_tree(
            {f"m/{n}": it for n, it in files.items()}, "m/main.tf", "--platform=eks-al2023"
        )

    return run


@pytest.mark.parametrize(
    ("body", "file", "line"),
    [
        (GOOD_FILE + "set {\n" + SET.format('"true"') + "}", "main.tf", 5),
        (GOOD_FILE + "set = [{\n" + SET.format("true") + "}]", "main.tf", 6),
        ('values = [templatefile("v.tftpl", { on = true })]', "v.tftpl", 3),
        (
            "values = [<<-E1\n  toolkit: {enabled: no}\n  driver: {enabled: yes}\n  E1\n]",
            "main.tf",
            6,
        ),
        ("values = [yamlencode(merge(local.off, {\ndriver = { enabled = true } }))]", "main.tf", 5),
        ('values = [jsonencode(local.off), "driver:\\n  enabled: true"]', "main.tf", 4),
        (
            GOOD_FILE + 'dynamic "set" {\nfor_each = local.set\n'
            "content {\nname = set.key\nvalue = set.value\n}\n}",
            "main.tf",
            7,
        ),
    ],
)
def test_every_way_to_give_a_value_is_read(check_terraform, body, file, line):
    result = check_terraform(body)
    assert result.places == [("driver.enabled", f"m/{file}", line)]
    assert [finding["release"] for finding in result.findings] == ["gpu"]


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        (GOOD_FILE + "set {\n" + SET.format("var.on") + "}", "driver.enabled is not known"),
        (GOOD_FILE + "set_sensitive {\n" + SET.format('"hunter2"') + "}", "driver.enabled is not"),
        ('values = [templatefile("v.tftpl", { on = var.on ? true : false })]', "is not known"),
        ("values = [var.values]", "var.values"),
        ('values = [file("missing.yaml")]', "missing.yaml"),
        ("set = [for k, v in var.more : { name = k, value = v }]", "an expression in set"),
        ("reuse_values = true", "the installed Helm release"),
        (GOOD_FILE + 'postrender {\nbinary_path = "x"\n}', "postrender"),
        (GOOD_FILE + "version = var.chart", "v25.10.1, is the default of a variable"),
    ],
)
def test_what_is_not_known_before_an_apply_is_mentioned_and_is_no_error(
    check_terraform, body, phrase
):
    result = check_terraform(body)
    assert (result.status, phrase in result.said, "hunter2" in result.said) == (0, True, False)


def test_each_resource_and_each_instance_is_a_release(check_tree):
    each = 'for_each = toset(["a", "b"])\nvalues = [file("${each.key}.yaml")]'
    text = release(each) + release(GOOD_FILE) + release("", chart='"nginx"')
    result = check_tree({"main.tf": text, "a.yaml": BAD, "b.yaml": GOOD, "good.yaml": GOOD})
    assert [it["variant"] for it in result.releases] == ["a", "b", None]
    assert result.places == [("driver.enabled", "a.yaml", 2)]


def test_an_override_file_is_mentioned(check_terraform):
    result = check_terraform("", **{"a_override.tf": 'resource "helm_release" "gpu" {}'})
    assert (result.status, "a_override.tf" in result.said) == (0, True)


DOUBLING = "".join(f"a{n} = [local.a{n + 1}, local.a{n + 1}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("body", "more", "phrase"),
    [
        ("values = [", {}, "not valid Terraform"),
        ('values = [templatefile("t", {})]', {"t": "a: 1\n%{ if x }b: 2%{ endif }"}, "m/t:2:"),
        ("values = local.a", {"more.tf": "locals {\na = local.a\n}"}, "refers to itself"),
        ("values = local.a0", {"more.tf": f"locals {{\n{DOUBLING}}}"}, "expands to over"),
        ("#" * 500_000, {}, "500,000 characters"),
    ],
    ids=range(5),
)
def test_terraform_that_cannot_be_read_is_refused(check_terraform, body, more, phrase):
    result = check_terraform(body, **more)
    assert (result.status, phrase in result.stderr) == (2, True)
