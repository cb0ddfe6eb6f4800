"""The copies that a run can leave on a machine, outside the store."""

import os
import re
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from mansu_core.digests import sha256
from mansu_tasks.store.artifacts import Store

KEY = re.compile(r"[0-9a-f]{64}")


def _cache() -> Path:
    return Path(os.environ.get("MANSU_CACHE") or "~/.mansu/cache").expanduser()


def cache_folder(store: Store) -> Path:
    """Each store has its own, since only that store can say which of the models in it are still wanted."""
    return _cache() / f"store-{sha256(store.address.encode())[:16]}"


def stale_models(store: Store, going: Collection[str] = ()) -> list[Path]:
    """The cached models that the store no longer has, or whose keys are `going` from it."""
    own = (path for path in cache_folder(store).glob("*") if KEY.fullmatch(path.name))
    # Release 0.1.0 kept them one level up, where nothing reads them now. Only its key shows that one is mansu's.
    earlier = (path.parent for path in _cache().glob("*/config.json") if store.manifest(path.parent.name))
    return [*(path for path in own if path.name in going or not store.manifest(path.name)), *earlier]


def cached_data_sets(repositories: Collection[str]) -> list[Path]:
    """Where `datasets` and the Hub's client keep these data sets. Those folders are the user's, and are only named."""
    if not repositories:
        return []
    from datasets.config import HF_DATASETS_CACHE
    from datasets.naming import camelcase_to_snakecase
    from huggingface_hub.constants import HF_HUB_CACHE

    places = []
    for owner, name in (repository.split("/") for repository in repositories):
        places.append(Path(HF_DATASETS_CACHE, f"{owner}___{camelcase_to_snakecase(name)}"))
        places.append(Path(HF_HUB_CACHE, f"datasets--{owner}--{name}"))
    return sorted(place for place in places if place.is_dir())


def remove_folders(folders: Iterable[Path]) -> list[Path]:
    """Returns those that could not be removed."""
    for folder in (folders := list(folders)):
        shutil.rmtree(folder, ignore_errors=True)
    return [folder for folder in folders if folder.exists()]
