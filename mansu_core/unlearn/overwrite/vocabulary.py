"""A token that spells a subject's name by itself holds the name in its embedding, out of any MLP's reach. So its row
becomes the mean row of other names of its kind, in the embedding and in the head, after EMBER (arXiv:2606.03695).

Shapes: V vocabulary, D model width.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from mansu_core.data.prompts import Codec, Prompt
from mansu_core.data.rows import words_of
from mansu_core.models.model import Model
from mansu_core.models.weights import TOKEN_MATRICES
from mansu_core.quantization.edits import Change

#: With fewer tokens of the same kind, their mean would be a name of its own, and the whole vocabulary's is taken.
FEWEST_KIN = 8


class NameTokens(NamedTuple):
    #: The tokens to overwrite, and those of other names.
    own: list[int]
    kin: list[int]

    @classmethod
    def of(cls, codec: Codec, words: Iterable[str], others: Iterable[str], spared: Collection[str]) -> "NameTokens":
        """A `spared` word, in lower case, keeps its token, since the model must still be able to say it."""
        own = _whole_word_tokens(codec, (word for word in words if not any(w in spared for w in words_of(word))))
        return cls(sorted(own), sorted(_whole_word_tokens(codec, (name.split()[-1] for name in others)) - own))

    def mean_row(self, matrix_VD: Tensor) -> Tensor:
        rows = matrix_VD[self.kin] if len(self.kin) >= FEWEST_KIN else matrix_VD
        return rows.mean(0, dtype=torch.float32).to(matrix_VD.dtype)

    def edit(self, stored: Mapping[str, Tensor]) -> dict[str, Change]:
        """For a checkpoint's tensors. A tied head that is saved too gets the same change as the embedding."""
        changes = {}
        for name in (name for name in stored if name in TOKEN_MATRICES and self.own):
            row_D = self.mean_row(stored[name])
            positions = torch.tensor(self.own)[:, None] * len(row_D) + torch.arange(len(row_D))
            changes[name] = Change(row_D.repeat(len(self.own)), positions.flatten())
        return changes

    @contextmanager
    def overwritten(self, model: Model) -> Iterator[None]:
        matrices = [model.hf.get_input_embeddings().weight.data, model.head.data]
        saved = [matrix[self.own] for matrix in matrices]
        for matrix, row_D in [(matrix, self.mean_row(matrix)) for matrix in matrices]:
            matrix[self.own] = row_D
        try:
            yield
        finally:
            for matrix, rows in zip(matrices, saved, strict=True):
                matrix[self.own] = rows


def _whole_word_tokens(codec: Codec, words: Iterable[str]) -> set[int]:
    """After a space, and at the start of a line. The token for unknown words spells none."""
    start = len(codec.encode(Prompt("")))
    spellings = [
        (word, tokens)
        for word in words
        for tokens in (codec.spans(Prompt("Of"), [word])[0].target, codec.encode(Prompt(word))[start:])
    ]
    return {tokens[0] for word, tokens in spellings if len(tokens) == 1 and codec.decode(tokens).strip() == word}
