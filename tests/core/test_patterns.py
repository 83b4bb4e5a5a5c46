import re
import sys

from gpufleet.core.patterns import regex
from scripts.rules_page import every_rule


def test_a_pattern_acts_as_a_compiled_one():
    assert regex("(a+)b", re.IGNORECASE).sub(r"\1", "xAAB") == "xAA"


def test_every_pattern_compiles():
    every_rule()  # This imports the whole package.
    modules = [it for name, it in [*sys.modules.items()] if name.startswith("gpufleet.")]
    lazy = type(regex(""))
    patterns = [it for module in modules for it in vars(module).values() if type(it) is lazy]
    assert len([it.groups for it in patterns]) > 50
