"""Keeps the variables that an environment's code reads equal in all processes.

A program may change a global, a class attribute, a closure variable or a shared object during
training, for example from `on_progress`. A worker process has its own copy of each. This module
finds such variables by following references from the environment's factory and classes, and
addresses each by its path from there, which is the same in every process.
"""

import argparse
import collections
import contextlib
import dis
import enum
import functools
import io
import numbers
import random
import site
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec as RegistrySpec

MAX_VARIABLE_COUNT = 5000
MAX_CONTAINER_SIZE = 256  # of a container whose items are followed; a larger one is data
MAX_MODULE_DEPTH = 4  # of a dotted name such as package.config.LEVEL
MAX_COMPARED_SIZE = 2**16  # of an array or a list of scalars whose contents are compared

_SCALAR_TYPES = numbers.Number, str, bytes, types.NoneType, enum.Enum, np.generic
_SEQUENCE_TYPES = list, tuple, collections.deque, set
_RECORD_TYPES = types.SimpleNamespace, argparse.Namespace, RegistrySpec
_FRAMEWORK_PACKAGES = {"gymnasium", "rollick", "builtins"}

VariablePath = tuple[tuple[Literal["attribute", "item", "global", "cell"], Any], ...]


class Assignment(NamedTuple):
    path: VariablePath
    value: Any
    is_in_place: bool  # the object was mutated, as opposed to the variable being rebound


class _Variable(NamedTuple):
    value: Any
    contents: Any  # a comparable copy of what can be mutated in `value`


class VariableTracker:
    """Detects changes to the variables that are reachable from an environment's code."""

    def __init__(self, create_env: Any, env: gym.Env, follows_gymnasium_envs: bool = False):
        """`env` is an instance from `create_env`, and supplies the classes."""
        self._follows_gymnasium_envs = follows_gymnasium_envs
        self.has_user_code = False  # whether any reachable code is not from an installed package
        classes = [type(env)]
        while isinstance(env, gym.Wrapper):
            env = env.env
            classes.append(type(env))
        self._packages = {cls.__module__.partition(".")[0] for cls in classes} - _FRAMEWORK_PACKAGES
        # A worker resolves the paths from these objects, of which the factory is the first.
        self.roots = [create_env, *(cls for cls in classes if self._is_followed(cls.__module__))]
        self._assigned_names: set[str] = set()  # which the environment's own code stores to
        self._variables = self._read_variables()

    def get_initial_assignments(self) -> list[Assignment]:
        """Return the plain values that a worker's fresh import of the code may lack.

        Variables that the code itself assigns are omitted: they may be per-process state, such as
        a flag that a library is initialized.
        """
        return [
            Assignment(path, variable.value, is_in_place=True)
            for path, variable in self._variables.items()
            if _is_plain(variable.value) and path[-1][1] not in self._assigned_names
        ]

    def read_changes(self) -> list[Assignment]:
        """Return the changes since the previous call, with containers before their items."""
        previous_variables, self._variables = self._variables, self._read_variables()
        changes = []
        for path, (value, contents) in self._variables.items():
            previous = previous_variables.get(path)
            if previous and previous.value is value:
                if previous.contents != contents:
                    changes.append(Assignment(path, value, is_in_place=True))
            elif not (previous and _are_equal_scalars(previous.value, value)):
                changes.append(Assignment(path, value, is_in_place=False))
        return changes

    def find_modified_variable(self) -> str | None:
        """Like `read_changes`, but return one name. New keys, as in a cache, do not count.

        An iterator is assumed to have advanced, since its position cannot be read.
        """
        known_paths = set(self._variables)
        paths = [change.path for change in self.read_changes() if change.path in known_paths]
        paths += [
            path
            for path, (value, _) in self._variables.items()
            if isinstance(value, Iterator) and not isinstance(value, io.IOBase)
        ]
        return _format_path(paths[0]) if paths else None

    def _read_variables(self) -> dict[VariablePath, _Variable]:
        variables: dict[VariablePath, _Variable] = {}
        queue = collections.deque[tuple[VariablePath, Any]]([((), self.roots)])
        visited_ids = set()
        while queue and len(variables) < MAX_VARIABLE_COUNT:
            path, owner = queue.popleft()
            if id(owner) not in visited_ids:
                visited_ids.add(id(owner))
                for suffix, value in self._iterate_references(owner):
                    variables[path + suffix] = _Variable(value, _copy_contents(value))
                    if not _is_plain(value):
                        queue.append((path + suffix, value))
        return variables

    def _iterate_references(self, owner: Any) -> Iterator[tuple[VariablePath, Any]]:
        names: Iterable[str] = ()
        if isinstance(owner, dict | list | tuple):
            items = owner.items() if isinstance(owner, dict) else enumerate(owner)
            if len(owner) <= MAX_CONTAINER_SIZE:
                yield from (((("item", key),), item) for key, item in list(items) if _is_plain(key))
        elif isinstance(owner, types.FunctionType):
            if self._is_followed(owner.__module__):
                yield from self._iterate_function_variables(owner)
                names = "__defaults__", "__kwdefaults__"
        elif isinstance(owner, functools.partial):
            names = "func", "args", "keywords"
        elif isinstance(owner, types.MethodType | classmethod | staticmethod | property):
            names = (name for name in ("__func__", "__self__", "fget") if hasattr(owner, name))
        elif isinstance(owner, type):
            if self._is_followed(owner.__module__):
                yield from _iterate_attributes(owner)
                names = ("__bases__",)
        elif not isinstance(owner, gym.Space | types.ModuleType):
            module_name = type(owner).__module__
            is_record = isinstance(owner, _RECORD_TYPES) or module_name.startswith("rollick.envs")
            if is_record or self._is_followed(module_name):
                yield from _iterate_attributes(owner)
                names = ("__class__",)
        for name in names:
            yield (("attribute", name),), getattr(owner, name)

    def _iterate_function_variables(self, function: Any) -> Iterator[tuple[VariablePath, Any]]:
        names = _read_code_names(function.__code__)
        self._assigned_names |= names.assigned
        variables: list[tuple[VariablePath, Any]] = [
            ((("global", name),), function.__globals__[name])
            for name in names.globals
            if name in function.__globals__
        ]
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with contextlib.suppress(ValueError):  # the cell is empty
                variables.append(((("cell", name),), cell.cell_contents))
        for path, value in variables:  # it grows, with the attributes of modules that are named
            yield path, value
            is_module = isinstance(value, types.ModuleType) and self._is_followed(value.__name__)
            if is_module and len(path) < MAX_MODULE_DEPTH:
                used_names = (name for name in names.attributes if name in vars(value))
                variables += [
                    ((*path, ("attribute", name)), vars(value)[name]) for name in used_names
                ]

    def _is_followed(self, module_name: str | None) -> bool:
        """Whether the module is the user's, or part of the environment's own package."""
        package = str(module_name).partition(".")[0]
        if package == "__main__" or is_local_module(package):
            self.has_user_code = True
            return True
        if self._follows_gymnasium_envs and str(module_name).startswith("gymnasium.envs."):
            return module_name != RegistrySpec.__module__
        return package in self._packages


def apply_assignments(roots: list[Any], assignments: Iterable[Assignment]) -> None:
    """Repeat `assignments` on this process's copy of `VariableTracker.roots`."""
    for assignment in assignments:
        # A path is missing if its owner is created lazily, and read-only inside a tuple. Then an
        # assignment to the owner carries the value.
        with contextlib.suppress(LookupError, AttributeError, TypeError, ValueError):
            *owner_path, (kind, key) = assignment.path
            owner = functools.reduce(_get_variable, owner_path, roots)
            if not (
                assignment.is_in_place
                and _overwrite_contents(_get_variable(owner, (kind, key)), assignment.value)
            ):
                _set_variable(owner, kind, key, assignment.value)


def is_local_module(name: str) -> bool:
    """Return whether `name` is a loaded module that is neither installed nor part of rollick."""
    attributes = getattr(sys.modules.get(name), "__dict__", {})
    path = attributes.get("__file__") or next(iter(attributes.get("__path__", ())), None)
    return isinstance(path, str) and _is_local_path(path)


@functools.cache
def _is_local_path(path: str) -> bool:
    libraries = *site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")
    directories = *libraries, str(Path(__file__).parents[1])
    return "site-packages" not in path and not any(map(Path(path).is_relative_to, directories))


class _CodeNames(NamedTuple):
    globals: tuple[str, ...]
    attributes: tuple[str, ...]
    assigned: frozenset[str]


@functools.cache
def _read_code_names(code: types.CodeType) -> _CodeNames:
    """The names that `code` and the functions nested in it use."""
    names = collections.defaultdict[str, set[str]](set)  # by operation
    code_objects = [code]
    for nested_code in code_objects:
        code_objects += [item for item in nested_code.co_consts if isinstance(item, types.CodeType)]
        for instruction in dis.get_instructions(nested_code):
            if isinstance(instruction.argval, str):
                names[instruction.opname].add(instruction.argval)
    return _CodeNames(
        globals=tuple(sorted(names["LOAD_GLOBAL"] | names["LOAD_NAME"])),
        attributes=tuple(sorted(names["LOAD_ATTR"] | names["LOAD_METHOD"])),
        assigned=frozenset(names["STORE_GLOBAL"] | names["STORE_ATTR"]),
    )


def _iterate_attributes(owner: Any) -> Iterator[tuple[VariablePath, Any]]:
    for name, value in list(getattr(owner, "__dict__", {}).items()):
        if name in ("__init__", "__call__", "__post_init__") or not name.startswith("__"):
            yield (("attribute", name),), value


def _is_plain(value: Any) -> bool:
    """Whether `value` is a scalar, or a small array or sequence of scalars."""
    if isinstance(value, np.ndarray):
        return value.size <= MAX_COMPARED_SIZE and not value.dtype.hasobject
    if isinstance(value, _SEQUENCE_TYPES):
        is_small = len(value) <= MAX_COMPARED_SIZE
        return is_small and all(issubclass(cls, _SCALAR_TYPES) for cls in set(map(type, value)))
    return isinstance(value, _SCALAR_TYPES)


def _are_equal_scalars(first: Any, second: Any) -> bool:
    return isinstance(first, _SCALAR_TYPES) and type(first) is type(second) and first == second


def _copy_contents(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tobytes() if _is_plain(value) else None
    if isinstance(value, _SEQUENCE_TYPES):
        return tuple(value) if _is_plain(value) else len(value)
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, np.random.RandomState):
        return repr(value.get_state())
    return value.getstate() if type(value) is random.Random else None


def _overwrite_contents(target: Any, source: Any) -> bool:
    """Return whether `target` could be made equal to `source` in place."""
    if type(target) is not type(source):
        return False
    if isinstance(target, np.ndarray) and target.shape == source.shape:
        target[...] = source
    elif isinstance(target, list | collections.deque | set):
        target.clear()
        (target.update if isinstance(target, set) else target.extend)(source)
    else:
        return False
    return True


def _get_variable(owner: Any, step: tuple[str, Any]) -> Any:
    kind, key = step
    if kind == "item":
        return owner[key]
    if kind == "global":
        return owner.__globals__[key]
    if kind == "cell":
        return owner.__closure__[owner.__code__.co_freevars.index(key)].cell_contents
    attributes = getattr(owner, "__dict__", {})  # where descriptors are not yet bound
    return attributes[key] if key in attributes else getattr(owner, key)


def _set_variable(owner: Any, kind: str, key: Any, value: Any) -> None:
    if kind == "item":
        owner[key] = value
    elif kind == "global":
        owner.__globals__[key] = value
    elif kind == "cell":
        owner.__closure__[owner.__code__.co_freevars.index(key)].cell_contents = value
    else:
        setattr(owner, key, value)


def _format_path(path: VariablePath) -> str:
    names = [key for kind, key in path if kind != "item"]
    return str(names[-1]) if names else "an argument"
