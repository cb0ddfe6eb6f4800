"""Each file here defines one `ATTACK`: a way to change a model so that what it forgot may return."""

from importlib import import_module
from pkgutil import iter_modules

from mansu_core.evaluation.targets import Attack

ATTACKS: dict[str, Attack] = {
    attack.name: attack for attack in (import_module(f"{__name__}.{f.name}").ATTACK for f in iter_modules(__path__))
}
