from soak import soak


def test_a_sweep_comes_through_five_faults(tmp_path):
    # This seed gives a race, a killed worker and command, a store outage and a server restart.
    faults, sweeps = soak(tmp_path, 5, seed=1359)
    assert len(faults) == 5 and sweeps
