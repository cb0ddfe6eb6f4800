"""Finds a method by its name, which for the user's own is `module:NAME`."""

import ast
import re
import sys
from contextlib import suppress
from dataclasses import replace
from importlib import import_module, invalidate_caches
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path

from mansu_core.digests import sha256, to_json
from mansu_core.errors import InputError
from mansu_core.unlearn.method import Method
from mansu_core.unlearn.methods import METHODS

#: What each of the user's methods was when it was last imported.
_imported: dict[str, Method] = {}


def find_method(name: str) -> Method:
    """The user's is imported again whenever its source has changed, so the code that runs is the code in the key."""
    if name in METHODS:
        return METHODS[name]
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", name):
        raise InputError(f"`method` should be one of {', '.join(METHODS)}, or your own, such as `my_method:METHOD`.")
    module, attribute = name.split(":")
    sources = _sources(module, root := _root(module))
    digest = sha256(to_json([name, {each: sha256(source) for each, source in sources.items()}]))
    if name not in _imported or _imported[name].source != digest:
        for each in sources:
            sys.modules.pop(each, None)
        _imported[name] = replace(_import(module, attribute, root), source=digest)
    return _imported[name]


def _root(module: str) -> Path:
    """The folder from which it is imported. The working folder comes last, so that it hides no installed package."""
    invalidate_caches()
    spec = PathFinder.find_spec(top := module.partition(".")[0], [*sys.path, str(Path.cwd())])
    places = [*(spec.submodule_search_locations or [str(spec.origin)])] if spec else []
    root = next((Path(each).parent for each in places if _file(module, Path(each).parent)), None)
    if not root or top in sys.stdlib_module_names:
        raise InputError(f"Cannot import the method's module `{module}`. Put it in this folder, or on PYTHONPATH.")
    return root


def _file(module: str, root: Path) -> Path | None:
    path = root.joinpath(*module.split("."))
    return next((each for each in (path / "__init__.py", path.with_suffix(".py")) if each.is_file()), None)


def _sources(module: str, root: Path) -> dict[str, bytes]:
    """Its source, and that of every module of the user's that it imports, at any depth."""
    found: dict[str, bytes] = {}
    waiting, installed = [module], root.name.endswith("-packages")
    while waiting:
        name = waiting.pop()
        top, parent = name.partition(".")[0], name.rpartition(".")[0]
        if name in found or top == __name__.partition(".")[0] or (installed and top != module.partition(".")[0]):
            continue
        waiting += [parent] * bool(parent)
        if file := _file(name, root):
            found[name] = file.read_bytes()
            # The import itself says what is wrong with the source.
            with suppress(SyntaxError, ValueError, ImportError):
                waiting += _imports(found[name], name if file.stem == "__init__" else parent)
    return found


def _imports(source: bytes, package: str) -> list[str]:
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{origin}.{alias.name}" for alias in node.names]
    return names


def _import(module: str, attribute: str, root: Path) -> Method:
    if str(root) not in sys.path:
        sys.path.append(str(root))
    # Bytecode would be taken for the source after a change of the same length within the same second.
    wrote, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        method = getattr(import_module(module), attribute)
    except (Exception, SystemExit) as error:
        raise InputError(f"Cannot import the method `{module}:{attribute}`. {type(error).__name__}: {error}") from None
    finally:
        sys.dont_write_bytecode = wrote
    if not isinstance(method, Method):
        raise InputError(f"`{module}:{attribute}` is a {type(method).__name__}, and should be a `mansu.Method`.")
    return method
