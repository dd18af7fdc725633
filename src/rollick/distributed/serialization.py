"""Pickling a callable with the source of the user's modules, for workers without their files."""

import ast
import contextlib
import dis
import importlib.abc
import importlib.util
import io
import re
import sys
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from rollick.envs.shared_variables import is_local_module
from rollick.errors import Error

_ENTRY_POINT = re.compile(r"([\w.]+):[\w./-]+")  # "module:Class" or "module:Id-v0"
_IMPORT_FUNCTIONS = "import_module", "__import__"


class ModuleSource(NamedTuple):
    path: str
    code: bytes  # empty for a namespace package


class SerializedCallable(NamedTuple):
    pickled_callable: bytes
    sources: dict[str, ModuleSource]  # by module name


def serialize_callable(function: Callable[..., Any]) -> SerializedCallable:
    """Pickle `function`, with the local modules that it refers to and those that they import.

    Raises:
        Error: If it cannot be pickled.
    """
    pickler = _ModuleRecordingPickler(buffer := io.BytesIO())
    try:
        pickler.dump(function)
    except Exception as error:
        raise Error(f"The work cannot be sent to another process ({error}).") from error
    sources: dict[str, ModuleSource] = {}
    pending_names = sorted(pickler.module_names)
    while pending_names:
        name = pending_names.pop()
        if name not in sources and (source := _read_module_source(name)):
            sources[name] = source
            pending_names += [*_get_packages(name), *_iterate_imports(name, source)]
    return SerializedCallable(buffer.getvalue(), sources)


def deserialize_callable(payload: SerializedCallable) -> Any:
    """Make the modules of `payload` importable in this process, and return its callable."""
    sys.meta_path.insert(0, _SourceImporter(payload.sources))
    # On a shared file system, modules that are imported only later are found beside those sent.
    for name, source in payload.sources.items():
        directory = Path(source.path).parent
        is_root = "." not in name and not (directory / "__init__.py").exists()
        if is_root and str(directory) not in sys.path:
            sys.path.append(str(directory))
    return cloudpickle.loads(payload.pickled_callable)


def _get_packages(module_name: str) -> list[str]:
    """The packages that contain the module, innermost first."""
    return [module_name.rsplit(".", depth)[0] for depth in range(1, module_name.count(".") + 1)]


class _ModuleRecordingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Records the modules that unpickling, or running the unpickled code, may import."""

    def __init__(self, file: io.BytesIO):
        super().__init__(file)
        self.module_names: set[str] = set()

    def persistent_id(self, value: Any) -> None:
        """Pickle calls this for every object, including strings."""
        if isinstance(value, str) and (match := _ENTRY_POINT.fullmatch(value)):
            self.module_names.add(match[1])

    def reducer_override(self, value: Any) -> Any:
        reduction = super().reducer_override(value)
        if isinstance(value, types.ModuleType):
            self.module_names.add(value.__name__)
        elif isinstance(value, types.CodeType):  # of a function that is pickled by value
            self.module_names.update(_iterate_code_imports(value))
        elif isinstance(value, type | types.FunctionType):
            is_by_reference = reduction is NotImplemented
            # A function that is pickled by value may also contain relative imports.
            if is_by_reference or getattr(value, "__globals__", {}).get("__package__"):
                self.module_names.add(value.__module__)
        elif type(value).__module__ == "functools" and hasattr(value, "__wrapped__"):
            self.module_names.add(value.__module__)  # a cached function, pickled by reference
        return reduction


def _iterate_code_imports(code: types.CodeType) -> Iterator[str]:
    module_name = ""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            yield (module_name := instruction.argval)
        elif instruction.opname == "IMPORT_FROM":
            yield f"{module_name}.{instruction.argval}"
    if any(name in code.co_names for name in _IMPORT_FUNCTIONS):
        yield from (constant for constant in code.co_consts if isinstance(constant, str))


def _iterate_imports(module_name: str, source: ModuleSource) -> Iterator[str]:
    """Yield the names in all import statements, entry points and literal dynamic imports."""
    is_package = Path(source.path).stem == "__init__"
    package = module_name if is_package else module_name.rpartition(".")[0]
    try:
        tree = ast.parse(source.code)
    except SyntaxError as error:
        raise Error(f"{source.path} cannot be sent to a worker: {error}") from error
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):  # a relative import outside a package
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            if match := _ENTRY_POINT.fullmatch(node.value):
                yield match[1]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(_IMPORT_FUNCTIONS):
            yield from (str(item.value) for item in node.args if isinstance(item, ast.Constant))


def _read_module_source(name: str) -> ModuleSource | None:
    """Return None unless the module is loaded, local, and Python source or a namespace package."""
    if name == "__main__" or not is_local_module(name):
        return None
    attributes = vars(sys.modules[name])
    if not (path := attributes.get("__file__")):
        return ModuleSource(str(Path(next(iter(attributes["__path__"])), "__init__.py")), b"")
    with contextlib.suppress(OSError):
        return ModuleSource(path, Path(path).read_bytes()) if path.endswith(".py") else None
    return None


class _SourceImporter(importlib.abc.MetaPathFinder, importlib.abc.SourceLoader):  # type: ignore[misc]
    def __init__(self, sources: dict[str, ModuleSource]):
        self._sources = sources
        self._code_by_path = {source.path: source.code for source in sources.values()}

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in self._sources:
            return None
        return importlib.util.spec_from_file_location(name, self._sources[name].path, loader=self)

    def get_filename(self, name: str) -> str:
        return self._sources[name].path

    def get_data(self, path: str) -> bytes:
        return self._code_by_path[path] if path in self._code_by_path else Path(path).read_bytes()
