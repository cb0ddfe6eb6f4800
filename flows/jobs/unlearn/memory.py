"""What training adds to the memory that an audit needs."""

from collections.abc import Iterator
from typing import Any

from mansu.jobs.audit.memory import MemoryCheck
from mansu.jobs.unlearn.config import UnlearnConfig
from mansu_core.unlearn.memory_estimate import MemoryEstimate
from mansu_core.unlearn.overwrite.search import LAYERS
from mansu_core.unlearn.own_method import find_method
from mansu_core.unlearn.topic import steering


class TrainingMemoryCheck(MemoryCheck):
    def _circuit(self, config: UnlearnConfig) -> range:
        return range(len(self.model.blocks))[: None if config.circuit.choice == "all" else config.circuit.layers]

    def _own_weights(self, config: UnlearnConfig) -> list[str] | None:
        if config.circuit.choice:
            return None
        return find_method(config.method).own_weights(self.model.layout, len(self.model.blocks), config.train.layer)

    def host(self, config: UnlearnConfig) -> float:
        """The RAM that a run on a GPU needs, in GB."""
        method = find_method(config.method)
        names = self._own_weights(config) or self.model.layout.circuit_weights(self._circuit(config))
        batch_size = config.train.batch_size or method.defaults.batch_size
        return self.estimate(config).host(names, batch_size, method.plain_descent, bool(config.teach.epochs)) / 1e9

    def estimates(self, config: UnlearnConfig, estimate: MemoryEstimate) -> dict[str, float]:
        method, own, circuit = find_method(config.method), self._own_weights(config), self._circuit(config)
        fisher, train = not own and config.fisher.threshold != "none", config.train
        if method.overwrites(config.scope):
            training = estimate.overwrite(circuit if config.circuit.choice == "all" else circuit[:LAYERS], fisher)
        elif method.steering and config.scope == "topic":
            tokens = round(steering.WINDOW * sum(steering.MIX) * (train.batch_size or method.steering.batch_size))
            cached = round(tokens * (train.steps or method.steering.steps) / steering.EPOCHS)
            layers = circuit if config.circuit.choice == "all" else circuit[: steering.LAYERS]
            training = estimate.steering(layers, fisher, tokens, cached)
        elif self.facts and method.for_facts:
            training = estimate.keyed(circuit, fisher, train.batch_size or method.for_facts[0].batch_size)
        else:
            names, lattice = own or self.model.layout.circuit_weights(circuit), config.chosen_floor == "lattice"
            batch_size = train.batch_size or method.defaults.batch_size
            training = estimate.training(names, method.preconditioned, lattice, fisher, batch_size)
        fine_tuning = estimate.fine_tuning(bool(config.teach.lora_rank)) if config.teach.epochs else {}
        return estimate.testing() | training | fine_tuning

    def savings(self, config: UnlearnConfig) -> Iterator[tuple[str, Any]]:
        *exact, dtype = super().savings(config)
        yield from (
            *exact,
            ("resources.eight_bit_state", True),
            ("teach.lora_rank", config.teach.lora_rank or 64),
            dtype,
        )
        if config.train.layer is None:
            yield "circuit.choice", "attribution"
        yield from (("circuit.layers", layers) for layers in range(config.circuit.layers - 1, 0, -1))
