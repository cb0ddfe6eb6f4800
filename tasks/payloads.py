"""Values to and from the bytes that the store holds: JSON, Parquet and safetensors, never pickle."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load, save
from torch import Tensor

from mansu_core.data.prompts import Span
from mansu_core.data.reading.names import Name
from mansu_core.data.rows import Row
from mansu_core.lazy import Lazy
from mansu_core.quantization.edits import Change
from mansu_core.quantization.shards import unsharded
from mansu_core.unlearn.augmentation import Augmentation
from mansu_tasks.store.artifacts import Artifact, Store

TABLE_SCHEMA = 1


def stage_rows(store: Store, rows: Sequence[Row]) -> Artifact:
    return store.stage("rows", [vars(row) for row in rows])


def load_rows(store: Store, artifact: Artifact) -> list[Row]:
    return list(map(Row.of, store.read_json(artifact, "rows.json")))


def load_names(store: Store, artifact: Artifact | None) -> list[Name]:
    return [Name(*fields) for fields in store.read_json(artifact, "subjects.json")] if artifact else []


def load_sets(store: Store, artifacts: Mapping[str, Artifact]) -> dict[str, list[Row]]:
    return {name: load_rows(store, artifact) for name, artifact in artifacts.items()}


def load_augmentation(store: Store, artifact: Artifact | None) -> Augmentation | None:
    if not artifact:
        return None
    found = store.read_json(artifact, "material.json")
    texts = {name: [Span(*map(tuple, span)) for span in found[name]] for name in ("texts", "unseen_texts")}
    return Augmentation(**found | texts)


def read_edit(store: Store, artifact: Artifact, stem: str = "edit") -> Mapping[str, Change]:
    return unsharded(stem, Lazy(artifact.checksums, partial(store.read, artifact)))


def dump_table(table: pd.DataFrame) -> bytes:
    return table.assign(schema_version=TABLE_SCHEMA).to_parquet(index=False)


def read_table(store: Store, artifact: Artifact, name: str) -> pd.DataFrame:
    return pd.read_parquet(io.BytesIO(store.read(artifact, name))).drop(columns="schema_version")


def dump_masks(masks: Mapping[str, Tensor]) -> bytes:
    return save({name: torch.from_numpy(np.packbits(mask.cpu().numpy())) for name, mask in masks.items()})


def load_masks(data: bytes, like: Callable[[str], Tensor]) -> Mapping[str, Tensor]:
    bits = load(data)

    def unpack(name: str) -> Tensor:
        flat = torch.from_numpy(np.unpackbits(bits[name].numpy(), count=like(name).numel()))
        return flat.view(like(name).shape).to(like(name).device, torch.bool)

    return Lazy(bits, unpack)
