import pytest

from gpufleet.core.versions import is_before, is_version, line_of, tagged_version


@pytest.mark.parametrize(
    ("text", "line", "whole", "tagged"),
    [
        ("v1.13.7", "1.13", True, True),
        ("1.13.0-rc.1", "1.13", True, True),
        ("1.13.0rc1", "1.13", True, False),
        ("v1.33.5-eks-113cf36", "1.33", True, False),
        ("0.16", "0.16", True, False),
        ("1.8.x", "1.8", False, False),
        ("containerd://2.1.4", "2.1", False, False),
        ("latest", "", False, False),
    ],
)
def test_how_much_of_a_version_a_text_is(text, line, whole, tagged):
    assert (line_of(text), is_version(text), bool(tagged_version(text))) == (line, whole, tagged)


def test_versions_are_compared_as_numbers_and_an_unknown_one_is_not_old():
    assert is_before("containerd://1.7.9", "1.7.30")
    assert not is_before("v1.34.0+k3s1", "1.34")
    assert not is_before(None, "1.0")
