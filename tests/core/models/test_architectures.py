"""Architectures that mansu has no code for. Those that it names are run through every test that takes `kind`."""

import pytest
from helpers import ARCHITECTURES, GROUPED, SIZES, save_tiny

import mansu
from mansu_core.circuits.self_check import check_architecture
from mansu_core.models.architectures import TESTED
from mansu_core.models.checkpoint import open_checkpoint
from mansu_core.models.model import load_model


@pytest.fixture
def saved(tmp_path, monkeypatch):
    def save(kind, sizes=GROUPED):
        monkeypatch.setitem(ARCHITECTURES, kind, sizes)
        return open_checkpoint(str(save_tiny(kind, tmp_path / kind)))

    return save


def test_every_architecture_that_is_trusted_is_tested():
    assert set(TESTED) == set(ARCHITECTURES)


@pytest.mark.parametrize("name", ["starcoder2", "stablelm", "cohere", "gemma"])
def test_another_dense_architecture_needs_no_code(saved, name):
    check_architecture(model := load_model(saved(name).folder, "cpu", "float32"))
    assert set(model.layout.linear_weights(range(3))) == set(model.quantizable())


def test_one_that_computes_otherwise_is_refused(saved):
    model = load_model(saved("starcoder2").folder, "cpu", "float32")
    hook = model.hf.lm_head.register_forward_hook(lambda _, __, logits: logits * 1.1)
    with pytest.raises(mansu.InputError, match="its logits"):
        check_architecture(model)
    hook.remove()
    model.blocks[1].register_forward_hook(lambda _, __, stream: stream * 0.5)
    with pytest.raises(mansu.InputError, match="residual stream"):
        check_architecture(model)


@pytest.mark.parametrize(
    ("name", "sizes", "cause"), [("mixtral", GROUPED, "experts"), ("bloom", SIZES, "last norm|run")]
)
def test_other_structures_are_refused_from_their_config(saved, name, sizes, cause):
    with pytest.raises(mansu.InputError, match=f"`{name}` is not supported.*({cause})"):
        saved(name, sizes)
