"""Whether an architecture that has no tests here computes as mansu assumes. If not, every score could be wrong."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from mansu_core.circuits.attribution import embedding_scale, sources, trace
from mansu_core.data.prompts import Span, Tokens
from mansu_core.models.architectures import UnsupportedError, unsupported
from mansu_core.models.batching import TREE_NODES, padded, run_tree
from mansu_core.models.model import Model
from mansu_core.models.prefixes import following

BRANCH = 12


def _rows(model: Model) -> list[Tokens]:
    rng = random.Random(0)
    return [(1, 2, *(rng.randrange(len(model.head)) for _ in range(BRANCH))) for _ in range(TREE_NODES // BRANCH)]


def _check(model: Model, ours: Tensor, theirs: Tensor, cause: str) -> None:
    tolerance = 1e-3 if model.head.dtype == torch.float32 else 0.1
    if not (ours.float() - theirs.float()).norm() <= tolerance * theirs.float().norm():
        raise unsupported(model.hf.config.model_type, cause)


@contextmanager
def _refusing(model: Model) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except (TypeError, ValueError, AttributeError, LookupError, RuntimeError) as error:
        raise unsupported(model.hf.config.model_type, f"it cannot be run on a tree of prompts ({error})") from None


@torch.no_grad()
def check_scoring(model: Model) -> None:
    rows = _rows(model)
    ids_BT = padded(model, rows[-2:])
    logits_BV = model.hf(input_ids=ids_BT).logits[:, -1]
    with _refusing(model):
        packed = run_tree(model, [Span(row, (0,)) for row in rows])
        ours_BV = model.logits(packed.hidden_ND[packed.row[-2:]])
        _check(model, ours_BV, logits_BV, "its logits are not computed in a known way")
        if model.packs:
            prefix = following(model, [rows[-2][:-1], rows[-1][:-1]], 1)
            hidden_BD = model.decoder(input_ids=ids_BT[:, -1:], **prefix).last_hidden_state[:, -1]
            _check(model, model.logits(hidden_BD), logits_BV, "it has a cache of its own")


def find_way_to_score(model: Model) -> None:
    """For an audit. A model that cannot share its prompts' prefixes is given each prompt whole."""
    try:
        check_scoring(model)
    except UnsupportedError:
        model.packs = False
        check_scoring(model)


@torch.no_grad()
def check_architecture(model: Model) -> None:
    check_scoring(model)
    ids_BT = padded(model, _rows(model)[-2:])
    with _refusing(model):
        seen, hidden_BTD = trace(model, ids_BT)
        stream_BTD = sum(group.sum(1) for group in sources(model, seen))
        last = model.decoder.get_submodule(model.layout.last_norm)(torch.as_tensor(stream_BTD).to(hidden_BTD.dtype))
        _check(model, last, hidden_BTD, "its blocks do not simply add to a residual stream")
        embedded_BTD = model.decoder.get_input_embeddings()(ids_BT) * embedding_scale(model)
        _check(
            model,
            embedded_BTD.diff(dim=0),
            seen.embedding[0].diff(dim=0),
            "its embeddings are changed in an unknown way",
        )
