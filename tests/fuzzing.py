"""Good inputs with something changed, for the property tests of the readers and the config loader."""

import os

#: Raise it to search for longer.
ROUNDS = int(os.environ.get("MANSU_FUZZ_ROUNDS", "300"))
SCALARS = [None, True, 0, 1, -1, 2.5, 1e400, 10**30, "", " ", "A", "b", "x", "user", "assistant", "a|b", "[1, 2]", "²"]
FRAGMENTS = [
    b'"',
    b"[",
    b"{",
    b"}",
    b",",
    b"\n",
    b"\0",
    b"\xff",
    b": ",
    b"&a ",
    b"*a",
    b"!!int ",
    b"- ",
    b"? ",
    b"<<: ",
]

SCALARS += ["['a' 'b']", "{[]: 1}", "{1, 2}", "Why?", "The cow <", "\ud800", "\0", "\uffff", "a b c d e f g", "~nobody"]
FRAGMENTS += [b"!!bool ", b"!!timestamp ", b"!!set ", b"!!binary ", b"2020-13-45", b"\t", b"\\", b"'", b"9" * 5000]


def any_value(rng, keys, depth=2):
    shape = rng.random() if depth else 1
    if shape < 0.15:
        return [any_value(rng, keys, depth - 1) for _ in range(rng.randrange(4))]
    if shape < 0.3:
        return {rng.choice(keys): any_value(rng, keys, depth - 1) for _ in range(rng.randrange(4))}
    return rng.choice(SCALARS)


def disturbed(rng, value, keys):
    """A good value with one part changed, added or taken away."""
    if isinstance(value, list) and value and rng.random() < 0.9:
        n = rng.randrange(len(value))
        return [*value[:n], disturbed(rng, value[n], keys), *value[n + 1 :]]
    if isinstance(value, dict) and value and rng.random() < 0.9:
        key = rng.choice([*value, rng.choice(keys)])
        rest = {name: each for name, each in value.items() if name != key}
        return rest if rng.random() < 0.2 else rest | {key: disturbed(rng, value.get(key), keys)}
    return any_value(rng, keys)


def damaged(rng, data):
    for _ in range(rng.choice([0, 0, 1, 3])):
        at = rng.randrange(len(data) + 1)
        data = data[:at] + rng.choice([*FRAGMENTS, rng.randbytes(1)]) + data[at + rng.randrange(3) :]
    return data
