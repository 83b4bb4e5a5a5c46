"""Any data comes back from its Python text unchanged, and ruff finds nothing to reformat."""

import ast
import subprocess
import sys

from hypothesis import given, settings
from hypothesis import strategies as st

from gpufleet.core.adoption.python_text import Commented, statement

TRICKY = [*"\"'\\\n\r\t {}#\x00\x1b\x85\xe9\u2028\ud800\U0001f600", '"""', "x" * 30, "type: x"]
TEXTS = st.lists(st.sampled_from(TRICKY), max_size=6).map("".join)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from([0.5, -2.0, 1e22, 1e-7]) | TEXTS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXTS, inner, max_size=4),
    max_leaves=12,
)


def test_data_stays_data():
    written = []

    @settings(max_examples=300)
    @given(DATA, TEXTS)
    def check(data, comment):
        text = statement("x = ", [Commented(data, [comment]), {"key": data}])
        (assignment,) = ast.parse(text, type_comments=True).body
        assert ast.literal_eval(assignment.value) == [data, {"key": data}]
        assert text.replace("\n", "").isprintable()
        written.append(text)

    check()
    command = [sys.executable, "-m", "ruff", "format", "--isolated", "--diff", "-"]
    done = subprocess.run(command, input="".join(written), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
