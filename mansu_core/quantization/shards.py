"""An edit as files of a bounded size, so that it is never whole in memory. A small edit is one file."""

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache

from mansu_core.digests import to_json
from mansu_core.lazy import Lazy
from mansu_core.quantization.edits import Change, dump_edit, load_edit

#: A shard ends with the matrix that takes it past this.
SHARD_BYTES = 2**26


def sharded(stem: str, edit: Mapping[str, Change]) -> Iterator[tuple[str, bytes]]:
    """Each file's name and content: `STEM.safetensors`, and for a large edit `STEM.1.safetensors` and so on, with
    `STEM.index.json` to say which holds each matrix."""
    index, shard, size, file = dict[str, str](), dict[str, Change](), 0, f"{stem}.safetensors"
    for name in edit:
        if size >= SHARD_BYTES:
            yield file, dump_edit(shard)
            shard, size, file = {}, 0, f"{stem}.{len(set(index.values()))}.safetensors"
        shard[name], index[name] = edit[name], file
        size += sum(part.nbytes for part in shard[name] if part is not None)
    yield file, dump_edit(shard)
    if len(set(index.values())) > 1:
        yield f"{stem}.index.json", to_json(list(index.items()))


def unsharded(stem: str, files: Mapping[str, bytes]) -> Mapping[str, Change]:
    """It holds the one shard that was last read."""
    if f"{stem}.index.json" not in files:
        return load_edit(files[f"{stem}.safetensors"])
    index, shard = dict(json.loads(files[f"{stem}.index.json"])), lru_cache(1)(lambda file: load_edit(files[file]))
    # By each shard's number, so that a copy of the files under another stem can be read too.
    return Lazy(index, lambda name: shard(f"{stem}.{index[name].partition('.')[2]}")[name])
