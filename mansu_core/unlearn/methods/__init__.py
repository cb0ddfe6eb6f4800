"""Each file here defines one `METHOD`. Configs read them all, so they import torch only inside their functions."""

from importlib import import_module
from pkgutil import iter_modules

from mansu_core.unlearn.method import Method

METHODS: dict[str, Method] = {
    method.name: method for method in (import_module(f"{__name__}.{f.name}").METHOD for f in iter_modules(__path__))
}
