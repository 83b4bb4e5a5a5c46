"""The cards that people own, and what is suggested for a name that is not known."""

import re

import pytest

from gpufleet import Pool, Refused
from gpufleet.core.catalog.cards import CARDS
from gpufleet.core.catalog.gpu_names import gpu_choices
from gpufleet.core.catalog.gpus import GPUS, find_gpu, gpu_in_product, gpu_with_device
from gpufleet.core.plan.release import plan_operator

CHIPS = {"GM": "maxwell", "GP": "pascal", "GV": "volta", "TU": "turing", "GA": "ampere"}
CHIPS |= {"AD": "ada", "GB": "blackwell"}


@pytest.mark.parametrize(
    ("name", "architecture", "driver"),
    [
        ("GTX 1080", "pascal", "580"),
        ("GeForce GTX 1660 SUPER", "turing", "595"),
        ("RTX 3060 12GB", "ampere", "595"),
        ("NVIDIA GeForce RTX 4060 Ti", "ada", "595"),
        ("A2000", "ampere", "595"),
        ("Quadro P2000", "pascal", "580"),
        ("RTX 4000 Ada Generation", "ada", "595"),
        ("T400", "turing", "595"),
        ("Quadro T1000", "turing", "595"),
        ("RTX 4090 24GB", "ada", "595"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "blackwell", "595"),
    ],
)
def test_a_card_gets_a_driver_that_supports_it(name, architecture, driver):
    pool = Pool("a", "kubeadm", gpu=name)
    plan = plan_operator([pool])
    assert (pool.gpu.architecture, plan.findings) == (architecture, [])
    assert plan.own_driver(pool)["version"].startswith(driver)
    assert gpu_in_product(name.replace(" ", "-")) == pool.gpu


@pytest.mark.parametrize(
    ("ids", "gpus"),
    [
        (["1cb3"], ["Quadro-P400"]),
        (["27b8", "1cb3"], ["L4"]),
        (["2503", "1cb3"], []),
    ],
)
def test_a_card_that_may_only_drive_a_screen_chooses_no_driver(ids, gpus):
    pool = Pool("a", "kubeadm", pci_ids=ids)
    assert [gpu.name for gpu in pool.gpus] == gpus
    assert plan_operator([pool]).findings == []


def test_a_quadro_takes_the_vgpu_profiles_of_its_board():
    pool = Pool("a", "kubeadm", pci_ids=["1e30"], workload="vm-vgpu", vgpu_profile="RTX8000-4Q")
    assert pool.vgpu_profile.device == "GRID RTX8000-4Q"


def test_each_cards_architecture_is_that_of_its_chips():
    for name, card in CARDS.items():
        assert {CHIPS[chip[:2]] for chip in card.devices.values()} <= {card.architecture}, name


def test_each_name_and_pci_id_leads_to_its_own_architecture():
    for name, gpu in GPUS.items():
        assert find_gpu(name) == gpu
        assert {gpu_with_device(id_).architecture for id_ in gpu.devices} <= {gpu.architecture}


def test_a_suggestion_never_has_another_architecture():
    for name, gpu in GPUS.items():
        slips = [name[:at] + name[at + 1 :] for at in range(len(name)) if not name[at].isdigit()]
        for slip in [*slips, f"{name}x"]:
            meant = re.match("Did you mean '(.*?)'", gpu_choices(slip))
            if meant and not find_gpu(slip):
                assert GPUS[meant[1]].architecture == gpu.architecture, slip


@pytest.mark.parametrize(
    ("settings", "offered", "withheld"),
    [
        ({"gpu": "GTX 1090"}, "GTX-1080", "RTX"),
        ({"gpu": "RTX 4000"}, "Quadro-RTX-4000 (turing)", "Did you mean"),
        ({"gpu": "Quadro K2200"}, "Quadro-P400", "Did you mean"),
        ({"gpu": "GTX 3060"}, "Did you mean 'RTX-3060'", "RTX-4060"),
        ({"platform": "eks"}, "eks-al2023, eks-auto, eks-bottlerocket, eks-ubuntu.", "k3s"),
        ({"platform": "k8s"}, "kubeadm", "Did you mean"),
        ({"platform": "kubadm"}, "Did you mean 'kubeadm'", "Did you mean 'k3s'"),
    ],
)
def test_a_near_match_is_offered_only_when_it_is_safe(settings, offered, withheld):
    with pytest.raises(Refused) as refused:
        Pool(**{"name": "a", "platform": "kubeadm", **settings})
    (finding,) = refused.value.findings
    assert offered in finding.fix
    assert withheld not in finding.fix
