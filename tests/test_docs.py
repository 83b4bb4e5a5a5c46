"""The manual's examples run, and every link to it or within it leads somewhere."""

import re
import subprocess
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from mdit_py_plugins.anchors import anchors_plugin

from gpufleet import testing
from gpufleet.core.inputs.config_file import read_config
from gpufleet.core.inputs.files import Files
from scripts.manual import DOCS, pages
from scripts.rules_page import every_rule
from support import ROOT

# The plugin gives each heading the ID that GitHub gives it.
MARKDOWN = MarkdownIt("commonmark").enable("table").use(anchors_plugin, max_level=6)
PATH_OF_A_PAGE = re.compile(r"(?<![\w/.-])docs/[\w/-]+\.md(?:#[\w-]+)?")


def repository_files():
    """Those that git tracks or would add, so not the ones in `.venv`."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return sorted({ROOT / name for name in names if (ROOT / name).is_file()})


def name_of(path):
    return path.relative_to(ROOT).as_posix()


@cache
def tokens_of(page):
    blocks = MARKDOWN.parse(page.read_text())
    return [token for block in blocks for token in (block, *(block.children or ()))]


def examples_in(page, language):
    return [it.content for it in tokens_of(page) if it.type == "fence" and it.info == language]


def local_links_in(page):
    links = (it.attrs.get("href") or it.attrs.get("src") for it in tokens_of(page))
    return [link for link in links if link and not urlsplit(link).scheme]


def target_of(link, page):
    path = unquote(urlsplit(link).path)
    return (page.parent / path).resolve() if path else page


def leads_somewhere(link, page):
    target, anchor = target_of(link, page), unquote(urlsplit(link).fragment)
    if not target.exists():
        return False
    if not anchor or target.suffix != ".md":
        return True
    return anchor in (it.attrs["id"] for it in tokens_of(target) if it.type == "heading_open")


FILES = repository_files()
PAGES = [path for path in FILES if path.suffix == ".md"]
SNIPPETS = [
    pytest.param(code, id=f"{name_of(page)}-{number}")
    for page in PAGES
    if page.name != "rules.md"  # Half of its examples are bad. test_rule_examples.py runs them.
    for number, code in enumerate(examples_in(page, "python"))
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


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    assert [link for link in local_links_in(page) if not leads_somewhere(link, page)] == []


def test_a_link_is_judged_as_github_follows_it(tmp_path):
    good = ["#whats-in-gpufleetyaml", "page.md#limits", "#limits-1", "#a-small-heading"]
    bad = ["gone.md", "#gone", "page.md#limits-2", "#comment", "#Limits"]
    page = tmp_path / "page.md"
    page.write_text(
        "# What's in `gpufleet.yaml`?\n## Limits\n## Limits\n#### A small heading\n"
        "```sh\n# Comment\n[not a link](code.md)\n```\n"
        "[Elsewhere](https://example.com/gone.md)\n\n| Links |\n|---|\n"
        + "".join(f"| [text]({link}) |\n" for link in good + bad)
    )
    assert local_links_in(page) == good + bad
    assert [link for link in good + bad if leads_somewhere(link, page)] == good


def test_pages_that_code_and_messages_name_exist():
    named = [
        (name_of(path), link)
        for path in FILES
        for link in PATH_OF_A_PAGE.findall(path.read_text(errors="replace"))
    ]
    assert named
    top = ROOT / "README.md"
    assert [(name, link) for name, link in named if not leads_somewhere(link, top)] == []


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    listed = {index, *(target_of(link, index) for link in local_links_in(index))}
    assert [name_of(it) for it in PAGES if it.is_relative_to(DOCS) and it not in listed] == []


def test_the_example_config_is_valid(tmp_path):
    every_rule()  # The example waives rules, and a rule is known only once it has been imported.
    (tmp_path / "gpufleet.yaml").write_text(examples_in(DOCS / "cli/check.md", "yaml")[0])
    assert list(read_config(str(tmp_path / "gpufleet.yaml"), Files()).pools) == ["aws-l4", "edge"]
