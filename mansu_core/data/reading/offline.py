"""A Hub data set in Hugging Face's caches, for use with HF_HUB_OFFLINE. Only a download that is known to be whole is
read, since a missing file would leave rows out without a word."""

from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants, errors, get_cached_repo_tree

from mansu_core.errors import InputError


def cached_snapshot(repository: str, config: str | None) -> Path:
    place = Path(constants.HF_HUB_CACHE, f"datasets--{repository.replace('/', '--')}")
    with suppress(FileNotFoundError):
        folder = place / "snapshots" / (place / "refs" / "main").read_text().strip()
        if folder.is_dir() and (_was_loaded(repository, config, folder.name) or _has_every_file(repository, folder)):
            return folder
    raise InputError(
        f"HF_HUB_OFFLINE is set, and the cache has no whole copy of the data set {repository}, which is not a file "
        f"either. Run `hf download --repo-type dataset {repository}` while the Hub is in reach."
    )


def _was_loaded(repository: str, config: str | None, commit: str) -> bool:
    """`load_dataset` writes this description after it has downloaded all of a config's files."""
    from datasets.config import HF_DATASETS_CACHE
    from datasets.naming import camelcase_to_snakecase

    owner, name = repository.split("/")
    configs = Path(HF_DATASETS_CACHE, f"{owner}___{camelcase_to_snakecase(name)}")
    return any((configs / (config or "default")).glob(f"*/{commit}/dataset_info.json"))


def _has_every_file(repository: str, folder: Path) -> bool:
    with suppress(errors.CachedRepoTreeNotFoundError):
        files = get_cached_repo_tree(repository, repo_type="dataset", revision=folder.name)
        return all((folder / file.path).is_file() for file in files)
    return False
