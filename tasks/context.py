"""What every step needs to know: where the store and the model are, and where to compute."""

import ctypes
import gc
import os
import platform
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakSet

from mansu_core.circuits.self_check import check_architecture, find_way_to_score
from mansu_core.data.prompts import Codec, load_codec
from mansu_core.models.architectures import TESTED, unsupported
from mansu_core.models.checkpoint import Checkpoint
from mansu_core.models.model import Model, load_model
from mansu_core.models.settings import Resources
from mansu_core.models.weights import named_tensors
from mansu_tasks.store.artifacts import Artifact, Store

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
#: A block of each earlier step's model that has not been freed.
_in_memory: WeakSet[Any] = WeakSet()


@dataclass(frozen=True)
class Context:
    store: Store
    checkpoint: Checkpoint
    device: str
    compute_dtype: str
    #: The checkpoint whose tokenizer is used, if it is not the model's own.
    tokenizer: Checkpoint | None = None
    system_prompt: str | None = None
    #: Whether the model is only to be scored, and so need not be a dense transformer.
    opaque: bool = False
    #: They change a result by rounding at most, but for `eight_bit_state`, which training takes as an argument.
    resources: Resources = field(default_factory=Resources)
    #: What the tests compute in, if that is not `compute_dtype`.
    test_dtype: str | None = None
    #: The results that the model, or a step's settings, were worked out from. They only draw edges in Prefect's graph.
    upstream: tuple[Artifact, ...] = ()
    #: A loaded model that a step has left for the next. Loading one for each cell of a grid costs more than scoring it.
    kept: dict[bytes, Any] = field(default_factory=dict)

    def identity(self) -> dict[str, Any]:
        """The part that can change a result."""
        files = {"model": self.checkpoint.digest, "tokenizer": (self.tokenizer or self.checkpoint).digest}
        system = {"system_prompt": self.system_prompt} if self.system_prompt else {}
        salt = {"salt": self.store.salt} if self.store.salt else {}
        return files | system | salt | {"device": self.device.split(":")[0], "compute": self.compute_dtype}

    def described(self) -> dict[str, Any]:
        """For the report."""
        return {
            "device": self.device,
            "compute_dtype": self.compute_dtype,
            "test_dtype": self.for_tests().compute_dtype,
            "original_files": self.checkpoint.given_hashes,
        }

    def of(self, other: Checkpoint, *made_from: Artifact) -> "Context":
        """For another model, as its folder loads. It borrows this one's tokenizer only if it was saved without any."""
        tokenizer = None if other.tokenizer_files else self.tokenizer or self.checkpoint
        return replace(self, checkpoint=other, tokenizer=tokenizer, upstream=made_from)

    def for_tests(self) -> "Context":
        return replace(self, compute_dtype=self.test_dtype or self.compute_dtype)

    def after(self, *results: Artifact) -> "Context":
        return replace(self, upstream=(*self.upstream, *results))

    def codec(self) -> Codec:
        return load_codec((self.tokenizer or self.checkpoint).folder, self.system_prompt)

    def keep_freed(self, largest: int, total: int) -> None:
        """Until the next load, freed tensors of up to `largest` bytes are used again, and `total` bytes are kept. The
        kernel has to clear a new one's pages, which can take a third of a CPU's time for training."""
        if platform.libc_ver()[0] == "glibc" and self.device == "cpu" and "MALLOC_MMAP_THRESHOLD_" not in os.environ:
            ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, largest)
            ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, total)

    def load(self) -> tuple[Model, Codec]:
        """A fresh model, which the step may overwrite."""
        self.kept.clear()
        if _in_memory:
            gc.collect()  # Only a cycle can be holding it.
        if platform.libc_ver()[0] == "glibc":
            # Or what earlier steps freed stays resident, in pieces too small for this one to use.
            ctypes.CDLL(None).malloc_trim(0)
        # glibc would raise these as it goes, and its heap would then keep up to 2 GB of freed tensors.
        self.keep_freed(2**22, 2**26)
        model = load_model(self.checkpoint.folder, self.device, self.compute_dtype, self.checkpoint.pickled)
        if self.opaque:
            find_way_to_score(model)
        elif (model_type := model.hf.config.model_type) not in TESTED:
            check_architecture(model)
            if not set(model.quantizable()) <= set(named_tensors(self.checkpoint)):
                raise unsupported(model_type, "its files name the weights otherwise than its modules do")
        _in_memory.add(model.blocks[0])
        model.micro_batch = self.resources.micro_batch
        if self.resources.checkpointing:
            model.checkpoint_blocks()
        return model, self.codec()
