import pytest
import torch
from helpers import SENTENCES, close, ready_to_train, update_of

from mansu_core.unlearn.optimisers import DenseAdam, LatticeMomentum, Moment


@pytest.mark.parametrize("kind", ["llama"])
def test_dense_steps_are_those_of_torchs_adamw(model):
    torch.manual_seed(0)
    (name,) = model.layout.down_weights([0])
    ours, delta = DenseAdam(model, [name], {}, 0.01), torch.zeros_like(model.matrix(name))
    adam = torch.optim.AdamW([delta], 0.01, weight_decay=0)
    for number in range(1, 6):
        delta.grad = torch.randn_like(delta)
        adam.step()
        ours.step(name, delta.grad, number, 0)
    close(ours.deltas[name], delta)


@pytest.mark.parametrize("kind", ["llama"])
@pytest.mark.parametrize("method", ["mansu", "ga"])
def test_eight_bit_state_is_smaller_and_trains_alike(model, method):
    (wide, run_wide), (narrow, run_narrow) = (
        ready_to_train(model, method, eight_bit, rows=SENTENCES) for eight_bit in (False, True)
    )
    run_wide(), run_narrow()
    assert sum(t.nbytes for t in narrow.state().values()) < 0.65 * sum(t.nbytes for t in wide.state().values())
    close(update_of(narrow), update_of(wide), 0.1)


def test_small_squares_survive_eight_bits(device):
    squares = torch.logspace(-8, 0, 256, device=device)
    moment = Moment(squares, eight_bit=True, squares=True)
    with moment.opened() as values:
        values += squares
    with moment.opened() as values:
        assert (values / squares).log2().abs().max() < 1.5


def test_the_retain_gradient_is_capped_and_never_raised():
    combine = LatticeMomentum(None, {}, {}).combine
    assert combine(torch.tensor([1.0, 0.0]), torch.tensor([0.0, 50.0])).tolist() == pytest.approx([1.0, 2.0])
    assert combine(torch.tensor([1.0, 0.0]), torch.tensor([0.0, 0.5])).tolist() == [1.0, 0.5]
