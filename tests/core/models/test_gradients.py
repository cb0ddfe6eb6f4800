import torch
from helpers import close

from mansu_core.models.gradients import Gradient


def test_a_gradient_is_the_same_as_factors_or_folded():
    torch.manual_seed(0)
    x, g, whitener = torch.randn(40, 8), torch.randn(40, 12), torch.randn(8, 8)
    gradient = Gradient(torch.empty(12, 8), torch.device("cpu"))
    for end in range(2, 41, 2):
        gradient.add(x[end - 2 : end], g[end - 2 : end])
        close(gradient.dense().mul_(2), 2 * g[:end].T @ x[:end])
        close(gradient.dense(whitener), g[:end].T @ x[:end] @ whitener)
        assert sum(len(part) for part, _ in gradient.factors) <= 4
