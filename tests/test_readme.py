import re

from support import ROOT, gpufleet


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
