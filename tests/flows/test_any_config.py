import random
from contextlib import suppress

import pytest
import yaml
from fuzzing import ROUNDS, damaged, disturbed

import mansu
from mansu.loading import build_config, keys_of
from mansu.sweeps.definition import SweepFile, read_definition


@pytest.mark.parametrize(
    "kind", [mansu.UnlearnConfig, mansu.AuditConfig, mansu.RevokeConfig, mansu.ForgetConfig, SweepFile]
)
def test_any_config(tmp_path, kind):
    job = {"model": "m", "out": "o", "forget": "f", "retain": "r"}
    good = {
        mansu.UnlearnConfig: job | {"benchmark": "tofu-forget01", "train": {"steps": 3}, "precisions": ["nf4"]},
        mansu.AuditConfig: job | {"base": "b", "benchmark": "wmdp-bio", "evaluation": {"max_rows": 9}},
        mansu.RevokeConfig: {"model": "m", "out": "o", "canaries": {"kind": "raw"}, "grid": {"lambdas": [1]}},
        mansu.ForgetConfig: {"after": "a", "out": "o", "who": ["A B"], "received": "2026-01-02", "edit": {"steps": 3}},
        SweepFile: {"base": job, "axes": {"seed": [0, 1], "x": {"a": {"method": "ga"}}}, "exclude": [{"seed": 0}]},
    }[kind]
    keys = [*keys_of(kind), *kind.model_fields, *keys_of(mansu.UnlearnConfig), 1, None]
    path, accepted = tmp_path / "config.yaml", 0
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        path.write_bytes(damaged(rng, yaml.safe_dump(disturbed(rng, good, keys), sort_keys=False).encode()))
        with suppress(mansu.InputError):
            accepted += bool(read_definition(path) if kind is SweepFile else build_config(kind, path, {}))
    assert 0 < accepted < ROUNDS
