"""Whether an architecture that has no tests here computes as mansu assumes. If not, every score could be wrong."""

import random

import torch
from torch import Tensor

from mansu_core.circuits.attribution import embedding_scale, sources, trace
from mansu_core.data.prompts import Span
from mansu_core.models.architectures import unsupported
from mansu_core.models.batching import TREE_NODES, padded, run_tree
from mansu_core.models.model import Model
from mansu_core.models.prefixes import following

BRANCH = 12


@torch.no_grad()
def check_architecture(model: Model) -> None:
    rng = random.Random(0)
    rows = [(1, 2, *(rng.randrange(len(model.head)) for _ in range(BRANCH))) for _ in range(TREE_NODES // BRANCH)]
    ids_BT, tolerance = padded(model, rows[-2:]), 1e-3 if model.head.dtype == torch.float32 else 0.1

    def check(ours: Tensor, theirs: Tensor, cause: str) -> None:
        if not (ours.float() - theirs.float()).norm() <= tolerance * theirs.float().norm():
            raise unsupported(model.hf.config.model_type, cause)

    logits_BV = model.hf(input_ids=ids_BT).logits[:, -1]
    try:
        packed = run_tree(model, [Span(row, (0,)) for row in rows])
        check(model.logits(packed.hidden_ND[packed.row[-2:]]), logits_BV, "its logits are not computed in a known way")
        prefix = following(model, [rows[-2][:-1], rows[-1][:-1]], 1)
        check(model.logits(trace(model, ids_BT[:, -1:], **prefix)[1][:, -1]), logits_BV, "it has a cache of its own")
        seen, hidden_BTD = trace(model, ids_BT)
        stream_BTD = sum(group.sum(1) for group in sources(model, seen))
        last = model.decoder.get_submodule(model.layout.last_norm)(torch.as_tensor(stream_BTD).to(hidden_BTD.dtype))
        check(last, hidden_BTD, "its blocks do not simply add to a residual stream")
        embedded_BTD = model.decoder.get_input_embeddings()(ids_BT) * embedding_scale(model)
        check(embedded_BTD.diff(dim=0), seen.embedding[0].diff(dim=0), "its embeddings are changed in an unknown way")
    except (TypeError, ValueError, AttributeError, LookupError) as error:
        raise unsupported(model.hf.config.model_type, f"it cannot be run on a tree of prompts ({error})") from None
