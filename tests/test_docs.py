import re

import pytest

from gpufleet import testing
from gpufleet.core.inputs.config_file import read_config
from gpufleet.core.inputs.files import Files
from scripts.manual import pages
from scripts.rules_page import every_rule
from support import ROOT, gpufleet

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
SNIPPETS = [
    pytest.param(code, id=f"{page.name}-{number}")
    for page in PAGES
    if page.name != "rules.md"  # Half of its examples are bad. test_rule_examples.py runs them.
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]


def test_generated_pages_are_current():
    for path, text in pages().items():
        assert path.read_text() == text, "run `make docs`"


def test_every_rule_explains_itself():
    assert [
        name for name, rule in every_rule().items() if not (rule.explanation and rule.fix)
    ] == []


@pytest.mark.parametrize("code", SNIPPETS)
def test_every_python_snippet_runs(code):
    if "def test_" in code:
        names = {}
        exec(code, names)
        for name in [name for name in names if name.startswith("test_")]:
            names[name]()
    else:
        result = testing.run(lambda: exec(code, {}))
        assert result.resources
        assert result.findings == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_the_example_config_is_valid(tmp_path):
    text = re.search("```yaml\n(.*?)```", (ROOT / "docs/cli/check.md").read_text(), re.DOTALL)[1]
    (tmp_path / "gpufleet.yaml").write_text(text)
    assert list(read_config(str(tmp_path / "gpufleet.yaml"), Files()).pools) == ["aws-l4", "edge"]


def readme_block(language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]


def test_the_readmes_plan_output_is_real():
    printed = gpufleet("plan", "eks").stdout
    assert readme_block("text") in re.sub(r" +\n", "\n", printed)


def test_the_readmes_check_output_is_real(tmp_path):
    _, listing, checking = readme_block("console").split("$ ")
    (tmp_path / "values.yaml").write_text(listing.partition("\n")[2])
    command, _, shown = checking.partition("\n")
    assert gpufleet(*command.split()[1:], cwd=tmp_path).stdout == shown
