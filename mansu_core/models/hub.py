"""A model's files from the Hub, or from its cache when the Hub is out of reach."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import errors, get_cached_repo_tree, hf_hub_download, snapshot_download
from huggingface_hub.utils import filter_repo_objects

from mansu_core.errors import InputError, MansuError, listed


def hub_file(model: str, revision: str | None, name: str) -> Path:
    with _explained(model, revision):
        return Path(hf_hub_download(model, name, revision=revision))


def hub_adapter(model: str, revision: str | None, config: str) -> bool:
    """Whether the repository has an adapter's `config`. Any fault is left for the download to name."""
    try:
        return bool(hub_file(model, revision, config))
    except MansuError:
        return False


def hub_folder(model: str, revision: str | None, needed: Sequence[str], optional: Sequence[str] = ()) -> Path:
    """With the files that match either list of patterns. Without the Hub, a cached copy may lack the `optional`."""
    with _explained(model, revision):
        try:
            return Path(snapshot_download(model, revision=revision, allow_patterns=[*needed, *optional]))
        except errors.IncompleteSnapshotError as error:
            folder = Path(error.snapshot_path)
            names = [file.path for file in get_cached_repo_tree(model, revision=folder.name)]
            wanted = filter_repo_objects(names, allow_patterns=list(needed))
            if missing := [name for name in wanted if not (folder / name).is_file()]:
                raise InputError(
                    f"The cached copy of {model} lacks {listed(missing, 3)}, and the Hub is out of reach."
                ) from None
            return folder


@contextmanager
def _explained(model: str, revision: str | None) -> Iterator[None]:
    try:
        yield
    except MansuError:
        raise
    except errors.GatedRepoError:
        raise InputError(f"The model {model} is gated. Accept its terms on the Hub and set HF_TOKEN.") from None
    except errors.RevisionNotFoundError:
        raise InputError(f"The model {model} has no revision {revision}.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(f"Unknown model {model}: it is neither a folder nor a Hub model that you can read.") from None
    except (errors.HfHubHTTPError, errors.EntryNotFoundError) as error:
        raise InputError(
            f"The model {model} is not a folder, and the Hub did not serve it: it may be unknown or gated, "
            f"or the Hub out of reach. ({_first_line(error.__cause__ or error)})"
        ) from None
    except Exception as error:
        # The Hub's client has retried by now. Its HTTP library and its Xet backend each have errors of their own.
        raise MansuError(
            f"The download of {model} failed ({_first_line(error)}). Run the same command again to go on with it."
        ) from None


def _first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]
