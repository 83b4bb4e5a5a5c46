import pytest

from gpufleet.core.kube.affinity import selects

LABELS = {"pool": "a", "memory": "24000"}


def requiring(*terms):
    required = {"nodeSelectorTerms": [{"matchExpressions": term} for term in terms]}
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    }


def expression(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


@pytest.mark.parametrize(
    ("words", "selected"),
    [
        ("pool In a b", True),
        ("pool In b", False),
        ("pool NotIn a", False),
        ("zone NotIn a", True),
        ("pool Exists", True),
        ("zone Exists", False),
        ("pool DoesNotExist", False),
        ("zone DoesNotExist", True),
        ("memory Gt 16000", True),
        ("memory Gt 40000", False),
        ("memory Lt 40000", True),
        ("memory Lt 24000", False),
        ("pool Gt 1", False),
        ("zone Lt 1", False),
    ],
)
def test_each_operator_is_read_as_the_scheduler_reads_it(words, selected):
    assert selects(requiring([expression(*words.split())]), LABELS) is selected


def test_one_term_is_enough_if_all_of_it_and_the_selector_hold():
    met, unmet = expression("pool", "Exists"), expression("zone", "Exists")
    assert selects(requiring([unmet], [met]), LABELS)
    assert not selects(requiring([unmet, met]), LABELS)
    assert not selects({**requiring([met]), "nodeSelector": {"pool": "b"}}, LABELS)
