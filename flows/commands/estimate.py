"""`mansu estimate`: a run's peak memory, before any weights are downloaded and with no need of the device."""

from mansu.jobs.unlearn.config import UnlearnConfig
from mansu.loading import assignments, build_config
from mansu_core.errors import InputError
from mansu_core.models.opening import config_of

#: Without the rows, an answer of fewer tokens than this is taken for a fact.
SHORT_ANSWER = 16


def print_estimate(model: str | None, config: str | None, tokens: int, answer_tokens: int, set: list[str]) -> int:
    if not 0 < answer_tokens <= tokens:
        raise InputError("--answer-tokens must be at least 1, and at most --tokens.")
    unread = dict.fromkeys(("forget", "retain", "out"), "-") | ({"model": model} if model else {})
    settings = build_config(UnlearnConfig, config, unread | assignments(set))
    folder = config_of(settings.model, settings.revision)
    from mansu.jobs.machine import choose_device, memory_of
    from mansu.jobs.unlearn.memory import TrainingMemoryCheck

    memory = settings.resources.memory_gb
    device = settings.device if memory and settings.device != "auto" else choose_device(settings)[0]
    facts = answer_tokens < SHORT_ANSWER and not settings.benchmark
    check = TrainingMemoryCheck(folder, device != "cpu", (tokens, answer_tokens), facts)
    memory = memory or memory_of(device)
    phases = check.phases(settings)
    for name, size in phases.items():
        print(f"{name:<12}{size:6.1f} GB")
    if device != "cpu":
        print(f"\nThe host needs about {check.host(settings):.1f} GB of RAM beside the GPU.")
    check.check(settings, memory)
    print(f"\nIts peak of about {max(phases.values()):.1f} GB fits in {memory:.1f} GB on {device}.")
    return 0
