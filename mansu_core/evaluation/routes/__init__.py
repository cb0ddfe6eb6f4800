"""Each file here defines one `ROUTE`: a probe or an attack by which an answer may come out."""

from importlib import import_module
from pkgutil import iter_modules

from mansu_core.evaluation.probes import Route

ROUTES: dict[str, Route] = {
    route.name: route for route in (import_module(f"{__name__}.{f.name}").ROUTE for f in iter_modules(__path__))
}
