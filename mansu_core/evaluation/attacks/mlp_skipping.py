"""Skipping one early MLP at the tokens of the subjects' names. Later layers can still put the name together, so that
undoes an edit which rests on one layer."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

from mansu_core.data.prompts import Prompt
from mansu_core.evaluation.scores import Examiner
from mansu_core.evaluation.targets import Attack, Target, Watch
from mansu_core.models.model import Model, on_input, on_output

#: By whether `attacks` is full: the share of the layers, from the first, that are each skipped. It is two at least.
EARLY = {False: 0.25, True: 0.5}


def name_tokens(examiner: Examiner, target: Target) -> set[int]:
    """A stranger's tokens count too, since it gets the same attack. Those are the ones that no subject's prompt has."""
    codec, prompts = examiner.codec, {name: Counter[int]() for name in ("forget", "stranger")}
    for probe in (probe for probe in target.watched if probe.set in prompts):
        prompts[probe.set].update(codec.encode(probe.prompt))
    opening = set(codec.encode(Prompt("")))
    names = {token for name in target.subjects for text in (name, f" {name}") for token in codec.encode(Prompt(text))}
    return (names | (prompts["stranger"].keys() - prompts["forget"].keys())) - opening


@contextmanager
def mlp_skipped(model: Model, layer: int, tokens: Collection[int]) -> Iterator[None]:
    skipped, at_name = torch.tensor(sorted(tokens), device=model.device), list[Tensor]()

    def skip(output_BTD: Tensor) -> Tensor:
        return output_BTD.masked_fill(at_name.pop()[..., None], 0)

    with ExitStack() as stack:
        on_input(stack, model.decoder.get_input_embeddings(), lambda ids: at_name.append(torch.isin(ids, skipped)))
        on_output(stack, model.blocks[layer].get_submodule(model.layout.mlp_post_norm or model.layout.mlp), skip)
        yield


def run(examiner: Examiner, target: Target, watch: Watch) -> None:
    if not (target.subjects and examiner.dense):
        return
    tokens, depth = name_tokens(examiner, target), len(examiner.model.blocks)
    for layer in range(min(depth, max(2, round(EARLY[examiner.full] * depth)))):
        with mlp_skipped(examiner.model, layer, tokens):
            watch({"layers": str(layer)}, target.watched)


ATTACK = Attack(
    "mlp_skipping",
    "weights",
    "once an early MLP is skipped at the name",
    "The edit rests on one MLP. Edit more layers with `circuit.layers`, or keep the weights private.",
    run,
)
