"""Every command that gpufleet prints names its cluster."""

import ast
import json
import re
import shlex

import pytest

from gpufleet.cluster.kubeconfig import address_of, exec_kubeconfig
from gpufleet.core.kube.commands import HELM_ON_CLUSTER, ON_CLUSTER, ClusterAddress
from support import ROOT

# A command with an argument. A bare `kubectl drain` in a sentence only names the command.
COMMAND = re.compile(
    r"\bkubectl (?:\{\w+\}|get|describe|logs|label|taint|drain|delete|patch|apply) [^ ]"
    r"|\bhelm (?:install|uninstall|upgrade|rollback|get values) [A-Z{-]|\boc adm "
    r"""|\[['"](?:kubectl|helm)['"], """
)


def statements_with_a_command():
    for path in (ROOT / "components").rglob("*.py"):
        source = path.read_text()
        if not COMMAND.search(source):
            continue
        for top in ast.walk(ast.parse(source)):
            is_module = isinstance(top, ast.Module)
            for node in top.body if is_module or isinstance(top, ast.FunctionDef) else ():
                is_simple = isinstance(node, ast.Assign) or not (
                    is_module or isinstance(node, ast.Expr)
                )
                if is_simple and COMMAND.search(ast.unparse(node)):
                    yield f"{path.name}:{node.lineno}", ast.unparse(node if is_module else top)


def test_no_command_in_the_source_leaves_its_cluster_open():
    found = dict(statements_with_a_command())
    assert len(found) > 15
    assert [place for place, code in found.items() if "ON_CLUSTER" not in code] == []


@pytest.mark.parametrize("name", ["prod", "my prod; rm -rf ~", r"a\1'b"])
def test_a_context_stays_one_argument(name):
    address = ClusterAddress(name, "/my files/config")
    for placeholder, flag in ((ON_CLUSTER, "--context"), (HELM_ON_CLUSTER, "--kube-context")):
        words = shlex.split(address.put_in(f"tool {placeholder}"))
        assert words == ["tool", "--kubeconfig=/my files/config", f"{flag}={name}"]


def test_a_kubeconfig_that_is_not_a_file_is_named_by_a_context_for_its_server(
    tmp_path, monkeypatch
):
    usual = {
        "clusters": [{"name": n, "cluster": {"server": f"https://{n}.test"}} for n in "ab"],
        "contexts": [{"name": f"to-{n}", "context": {"cluster": n}} for n in "ab"],
        "current-context": "to-a",
    }
    (tmp_path / "config").write_text(json.dumps(usual))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))

    def options(server):
        return address_of(exec_kubeconfig(server, None, ["login"]), None).put_in(ON_CLUSTER)

    assert options("https://b.test") == "--context=to-b"
    assert options("https://elsewhere.test") == "--context=CONTEXT"
    assert address_of(None, None) == ClusterAddress("to-a")
