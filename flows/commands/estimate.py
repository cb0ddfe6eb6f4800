"""`mansu estimate`: a run's peak memory, before any weights are downloaded and with no need of the device."""

from mansu.jobs.forget.config import ForgetConfig
from mansu.jobs.unlearn.config import UnlearnConfig
from mansu.loading import assignments, build_config
from mansu_core.errors import InputError
from mansu_core.models.opening import adapter_folder, config_of

#: Without the rows, an answer of fewer tokens than this is taken for a fact.
SHORT_ANSWER = 16


def print_estimate(
    job: str, model: str | None, config: str | None, tokens: int, answer_tokens: int, set: list[str]
) -> int:
    if not 0 < answer_tokens <= tokens:
        raise InputError("--answer-tokens must be at least 1, and at most --tokens.")
    given = ({"model": model} if model else {}) | assignments(set)
    settings: ForgetConfig | UnlearnConfig
    if job == "forget":
        settings = build_config(ForgetConfig, config, dict.fromkeys(("records", "key", "out"), "unread") | given)
    else:
        settings = build_config(UnlearnConfig, config, dict.fromkeys(("forget", "retain", "out"), "-") | given)
    if not settings.model:
        raise InputError("Give the model with --model.")
    folder = config_of(settings.model, settings.revision)
    from mansu.jobs.forget.memory import DeletionMemoryCheck, way_of
    from mansu.jobs.machine import choose_device, memory_of
    from mansu.jobs.unlearn.memory import TrainingMemoryCheck
    from mansu_core.deletion.recipes import adapter_like

    memory = settings.resources.memory_gb
    device = settings.device if memory and settings.device != "auto" else choose_device(settings)[0]
    check: DeletionMemoryCheck | TrainingMemoryCheck
    if isinstance(settings, ForgetConfig):
        adapter = adapter_folder(settings.model, settings.revision, settings.allow_pickle)
        way = way_of(settings, bool(settings.base or (adapter and settings.exact)), bool(adapter_like(adapter)))
        check = DeletionMemoryCheck(folder, device != "cpu", (tokens, tokens), way=way)
    else:
        facts = answer_tokens < SHORT_ANSWER and not settings.benchmark
        check = TrainingMemoryCheck(folder, device != "cpu", (tokens, answer_tokens), facts)
    memory = memory or memory_of(device)
    phases = check.phases(settings)
    for name, size in phases.items():
        print(f"{name:<12}{size:6.1f} GB")
    if device != "cpu" and isinstance(check, TrainingMemoryCheck) and isinstance(settings, UnlearnConfig):
        print(f"\nThe host needs about {check.host(settings):.1f} GB of RAM beside the GPU.")
    check.check(settings, memory)
    print(f"\nIts peak of about {max(phases.values()):.1f} GB fits in {memory:.1f} GB on {device}.")
    return 0
