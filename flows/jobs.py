"""The jobs behind one face. Each heavy import waits until the cheaper checks have passed."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mansu.config import AuditConfig, RevokeConfig, UnlearnConfig, default_store

if TYPE_CHECKING:
    from mansu.run import Work
    from mansu_core.checkpoint import Checkpoint
    from mansu_tasks.job import Job
    from mansu_tasks.store import Store

Config = UnlearnConfig | AuditConfig | RevokeConfig
#: Those that a sweep runs.
CONFIGS: dict[str, type[Config]] = {"unlearn": UnlearnConfig, "revoke": RevokeConfig}
StepListener = Callable[[dict[str, Any]], None]


@dataclass(frozen=True)
class Checked:
    #: Its `model` is filled in, if the user's checkpoints named it.
    config: Config
    inputs: Any

    def open_model(self) -> "Checkpoint":
        from mansu_core.checkpoint import open_checkpoint

        config = self.config
        if isinstance(config, AuditConfig):
            return open_checkpoint(config.base, config.base_revision, config.allow_pickle)
        return open_checkpoint(str(config.model), config.revision, config.allow_pickle)

    def prepare(self, job: "Job") -> "Work":
        if isinstance(self.config, UnlearnConfig):
            from mansu.unlearn_flow import unlearn_work

            return unlearn_work(self.config, job, self.inputs)
        if isinstance(self.config, AuditConfig):
            from mansu.audit_flow import audit_work

            return audit_work(self.config, job, self.inputs)
        from mansu.revoke_flow import revoke_work

        return revoke_work(self.config, job, self.inputs)


def check_inputs(config: Config) -> Checked:
    if not isinstance(config, RevokeConfig):
        from mansu.inputs import read_inputs

        return Checked(config, read_inputs(config))
    from mansu.revoke_inputs import read_revoke_inputs

    inputs = read_revoke_inputs(config)
    return Checked(config.model_copy(update={"model": inputs.model}), inputs)


def store_url(given: str | os.PathLike[str] | None) -> str:
    """A folder is made absolute, since a worker starts somewhere else."""
    url = os.path.expanduser(given) if given else default_store()
    return url if "://" in url else os.path.abspath(url)


def existing_store(given: str | os.PathLike[str] | None) -> "Store":
    from mansu_tasks.store import Store

    store = Store(store_url(given))
    store.initialise(create=False)
    return store
