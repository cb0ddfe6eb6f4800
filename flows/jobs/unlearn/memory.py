"""What training adds to the memory that an audit needs."""

from collections.abc import Iterator
from typing import Any

from mansu.jobs.audit.memory import MemoryCheck
from mansu.jobs.unlearn.config import UnlearnConfig
from mansu_core.unlearn.memory_estimate import MemoryEstimate
from mansu_core.unlearn.own_method import find_method


class TrainingMemoryCheck(MemoryCheck):
    def estimates(self, config: UnlearnConfig, estimate: MemoryEstimate) -> dict[str, float]:
        method, layout, depth = find_method(config.method), self.model.layout, len(self.model.blocks)
        own = None if config.circuit.choice else method.own_weights(layout, depth, config.train.layer)
        circuit = range(depth)[: None if config.circuit.choice == "all" else config.circuit.layers]
        fisher, train = not own and config.fisher.threshold != "none", config.train
        if self.facts and method.for_facts:
            batch_size = train.batch_size or method.for_facts[0].batch_size
            training = estimate.keyed(circuit, fisher, batch_size, train.candidates)
        else:
            names, lattice = own or layout.circuit_weights(circuit), config.chosen_floor == "lattice"
            batch_size = train.batch_size or method.defaults.batch_size
            training = estimate.training(names, method.preconditioned, lattice, fisher, batch_size, train.candidates)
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
