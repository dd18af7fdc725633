"""Resolving an environment source (an id, a file, a callable or an instance) to a factory."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import importlib.util
import numbers
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as RegistrySpec
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import VectorEnv

from rollick.envs import atari
from rollick.envs.protocol import AnyEnv, CompiledEnv, CompiledEnvHandle
from rollick.envs.user_code import (
    USER_EXCEPTIONS,
    close_env,
    validate_argument_names,
    wrap_user_exception,
    wrap_user_exceptions,
)
from rollick.errors import Error

EnvSource = str | Callable[[], AnyEnv] | AnyEnv | CompiledEnvHandle

# Entry points, as in Gymnasium's registry, so that JAX is imported only for a JAX environment.
# Each takes the part of an id after the slash, and `env_kwargs`. None of them imports this module.
COMPILED_ENTRY_POINTS = {
    "compiled": "rollick.compiled.builtin:create_builtin_env",
    "gymnax": "rollick.compiled.gymnax_adapter:create_gymnax_env",
}
_GYMNASIUM_ADAPTER_ENTRY_POINT = "rollick.compiled.gymnasium_adapter:to_gymnasium"

_EXTRA_BY_PACKAGE = {"gymnasium.envs.box2d": "box2d", "gymnasium.envs.mujoco": "mujoco"}
_MAX_LISTED_CLASSES = 20
_MAKE_ARGUMENTS = "max_episode_steps", "disable_env_checker"  # `gym.make` itself takes these


class SerializableEnvId(str):
    """An id or "file.py:Name" with `env_kwargs`, or with its class, function or registry spec."""

    definition: Any
    env_kwargs: dict[str, Any]

    def __new__(
        cls, name: str, definition: Any = None, env_kwargs: Mapping[str, Any] | None = None
    ) -> "SerializableEnvId":
        self = super().__new__(cls, name)
        self.definition, self.env_kwargs = definition, dict(env_kwargs or {})
        return self


class BoundEnvFactory:
    """A class or function with `env_kwargs`. It keeps the name of that class or function."""

    def __init__(self, function: Callable[..., Any], env_kwargs: dict[str, Any]):
        self.function, self.env_kwargs = function, env_kwargs
        self.__name__ = get_source_name(function)

    def __call__(self) -> AnyEnv:
        return self.function(**_copy_containers(self.env_kwargs))


class FileEnvFactory:
    """Calls a class or function in a Python file. Unpickling it imports that file."""

    def __init__(self, path: Path, name: str):
        self.path, self.name = path, name
        self.function = load_from_file(path, name)

    def __call__(self, /, **env_kwargs: Any) -> AnyEnv:
        return _call_factory(self.function, **env_kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return FileEnvFactory, (self.path, self.name)


def bind_env_kwargs(source: Any, env_kwargs: Mapping[str, Any] | None) -> Any:
    """Return a source that creates the instances of `source` with these keyword arguments.

    Args:
        source: An id, "file.py:Name", a callable, or a JAX environment that is a dataclass.
        env_kwargs: The arguments by name. If there are none, `source` itself is returned.

    Raises:
        Error: If `source` is an instance, or does not take one of the arguments.
    """
    if not isinstance(env_kwargs, Mapping | None) or any(
        not isinstance(name, str) for name in env_kwargs or ()
    ):
        raise Error(f"env_kwargs must be a dict with string keys, not {env_kwargs!r:.100}.")
    if not env_kwargs:
        return source
    name, kwargs = get_source_name(source), dict(env_kwargs)
    if isinstance(source, str):
        kwargs = getattr(source, "env_kwargs", {}) | kwargs
        return SerializableEnvId(source, getattr(source, "definition", None), kwargs)
    source = source.env if isinstance(source, CompiledEnvHandle) else source
    if isinstance(source, CompiledEnv) and dataclasses.is_dataclass(source):
        validate_argument_names(name, type(source), kwargs)
        with wrap_user_exceptions("Making the environment"):
            return dataclasses.replace(source, **kwargs)
    if isinstance(source, AnyEnv) or not callable(source):
        raise Error(
            f"env_kwargs={kwargs!r:.100} cannot be applied to {name}, which is not an id, a class "
            "or a function. Pass one of those, or create the environment with these arguments."
        )
    validate_argument_names(name, source, kwargs)
    return BoundEnvFactory(source, kwargs)


def create_env_factory(source: Any) -> Callable[[], Any]:
    """Return a picklable function that creates an instance, and raises only `Error`.

    Args:
        source: A Gymnasium id, a JAX environment's id, "file.py:Name", or a callable.

    Raises:
        Error: If `source` is none of these, or its file cannot be imported.
    """
    if env_kwargs := isinstance(source, SerializableEnvId) and source.env_kwargs:
        create_env = create_env_factory(SerializableEnvId(source, source.definition))
        return BoundEnvFactory(create_env, env_kwargs)
    if isinstance(source, SerializableEnvId) and source.definition:
        is_spec = isinstance(source.definition, RegistrySpec)
        return functools.partial(
            _create_registered_env if is_spec else _call_factory, source.definition
        )
    if isinstance(source, str):
        path, _, name = source.rpartition(":")
        if path.endswith(".py"):
            return FileEnvFactory(Path(path).resolve(), name)
        if source.endswith(".py"):
            raise Error(f"Name the class or function in the file too, as in {source}:MyEnv.")
        if _is_compiled_id(source) and source not in gym.registry:
            return functools.partial(_create_compiled_env, str(source))
        _register_namespace(source)
        # Workers receive the registry spec, since an id that the user registered is unknown there.
        return functools.partial(_create_registered_env, gym.registry.get(source, str(source)))
    if callable(source):
        return functools.partial(_call_factory, source)
    if hasattr(source[0] if isinstance(source, tuple) and source else source, "step_env"):
        raise Error("Pass a Gymnax environment as rollick.compiled.Gymnax(env, params).")
    raise Error(
        f"{source!r:.100} is not an environment. Pass a Gymnasium id, 'my_env.py:MyEnv', a "
        "function that creates an environment, a gymnasium.Env, or a vector or JAX environment."
    )


def make_serializable(source: Any) -> Any:
    """Return an equivalent source for a machine without this one's files and registrations."""
    if not isinstance(source, str) or getattr(source, "definition", None):
        return source
    env_kwargs = getattr(source, "env_kwargs", None)
    path, _, name = source.rpartition(":")
    if path.endswith(".py"):
        return SerializableEnvId(source, load_from_file(Path(path).resolve(), name), env_kwargs)
    spec = gym.registry.get(source)
    if spec and isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        creator: Any = load_env_creator(spec.entry_point)
        spec = dataclasses.replace(spec, entry_point=creator)
    return SerializableEnvId(source, spec, env_kwargs)


@contextlib.contextmanager
def open_single_env(source: Any, purpose: str, pixels: bool = True) -> Iterator[gym.Env]:
    """Yield one Gymnasium environment, and close it afterwards unless the user created it.

    Args:
        source: Any environment source.
        purpose: The subject of the error message, such as "A video".
        pixels: Whether to apply the Atari preprocessing to an Atari id.

    Raises:
        Error: If `source` is a vector environment, or cannot be created.
    """
    with contextlib.ExitStack() as stack:
        env = source
        if not isinstance(source, AnyEnv):
            env = create_env_factory(source)()
            stack.callback(close_env, env)
            if pixels and atari.needs_preprocessing(source, env):
                env = atari.create_single_env(env.spec)
                stack.callback(close_env, env)
        if isinstance(env, CompiledEnv):
            env = pkgutil.resolve_name(_GYMNASIUM_ADAPTER_ENTRY_POINT)(env)
        if isinstance(env, VectorEnv):
            raise Error(
                f"{purpose} takes one environment, not a vector. Pass one of its instances."
            )
        yield env


def get_registered_id(source: Any) -> str | None:
    """Return `source` if it is a registered id, and otherwise None.

    Only such an id may be read from a saved file: "module:Id" and "file.py:Env" would run code.
    """
    source = source.source if isinstance(source, CompiledEnvHandle) else source
    if not isinstance(source, str) or ":" in source:
        return None
    if _is_compiled_id(source):
        return str(source)
    _register_namespace(source)
    return str(source) if source in gym.registry else None


def get_source_name(source: Any) -> str:
    """Return the name by which runs and messages refer to an environment source."""
    source = source.source if isinstance(source, CompiledEnvHandle) else source
    if isinstance(source, str | Path):
        return str(source)
    if isinstance(source, CompiledEnv) and dataclasses.is_dataclass(source):
        return format_instance_name(source)
    return getattr(source, "__name__", type(getattr(source, "unwrapped", source)).__name__)


def format_instance_name(instance: Any) -> str:
    """Return the class name, with any scalar dataclass fields that differ from their defaults."""
    arguments = []
    for field in dataclasses.fields(instance) if dataclasses.is_dataclass(instance) else ():
        value = getattr(instance, field.name)
        if isinstance(value, numbers.Real | str) and value != field.default:
            arguments.append(f"{field.name}={value}")
    return type(instance).__name__ + (f"({', '.join(arguments)})" if arguments else "")


def load_from_file(path: Path, name: str) -> Callable[[], Any]:
    """Import the Python file at `path`, and return its class or function `name`.

    Raises:
        Error: If the file or the name is missing, or importing the file fails.
    """
    if not path.is_file():
        raise Error(f"There is no file {path}. Check the path before the colon.")
    module = _import_file(path, path.stat().st_mtime_ns)
    if not callable(factory := getattr(module, name, None)):
        class_names = [
            key
            for key, value in vars(module).items()
            if isinstance(value, type) and value.__module__ == module.__name__
        ][:_MAX_LISTED_CLASSES]
        hint = f" Its classes are: {', '.join(class_names)}." if class_names else ""
        raise Error(
            f"{path} has no class or function {name!r}. Check the name after the colon.{hint}"
        )
    return factory


@functools.cache
def _import_file(path: Path, modification_time: int) -> ModuleType:
    """Execute each version of the file once, with its directory on `sys.path`."""
    spec = importlib.util.spec_from_file_location(f"rollick_env_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    try:
        spec.loader.exec_module(module)
    except USER_EXCEPTIONS as error:
        raise wrap_user_exception(f"Importing {path}", error) from error
    return module


def _register_namespace(env_id: str) -> None:
    """Let the installed package that owns the namespace of `env_id` register its ids."""
    namespace, slash, _ = env_id.partition("/")
    if not slash or any(spec.namespace == namespace for spec in gym.registry.values()):
        return
    if namespace == atari.NAMESPACE:
        atari.register_games()
    for plugin in importlib.metadata.entry_points(group="gymnasium.envs", name=namespace):
        with wrap_user_exceptions(f"Registering the environments of {namespace}"):
            plugin.load()()


def _is_compiled_id(env_id: str) -> bool:
    namespace, slash, _ = env_id.partition("/")
    return bool(slash) and namespace in COMPILED_ENTRY_POINTS


def _copy_containers(value: Any) -> Any:
    """An instance may modify its lists and dicts. Other objects, such as a dataset, are shared."""
    if type(value) is dict:
        return {key: _copy_containers(item) for key, item in value.items()}
    return list(map(_copy_containers, value)) if type(value) is list else value


def _create_compiled_env(env_id: str, /, **env_kwargs: Any) -> CompiledEnv:
    namespace, _, name = env_id.partition("/")
    return pkgutil.resolve_name(COMPILED_ENTRY_POINTS[namespace])(name, **env_kwargs)


def _call_factory(factory: Callable[..., Any], /, **env_kwargs: Any) -> AnyEnv:
    validate_argument_names(get_source_name(factory), factory, env_kwargs)
    try:
        env = factory(**env_kwargs)
    except USER_EXCEPTIONS as error:
        raise wrap_user_exception("Making the environment", error) from error
    if not isinstance(env, AnyEnv):
        raise Error(
            f"Making the environment returned {env!r:.100}. It must be a gymnasium.Env or a "
            "rollick.compiled.Env."
        )
    return env


def _create_registered_env(spec: RegistrySpec | str, /, **env_kwargs: Any) -> gym.Env:
    env_id = spec if isinstance(spec, str) else spec.id
    try:
        if env_kwargs and isinstance(spec, RegistrySpec):
            entry_point: Any = spec.entry_point
            creator = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
            validate_argument_names(env_id, creator, env_kwargs, also_accepted=_MAKE_ARGUMENTS)
        return gym.make(spec, **{"disable_env_checker": True} | env_kwargs)
    except Error:
        raise
    except (gym.error.Error, ImportError) as error:
        package = ".".join(str(getattr(spec, "entry_point", "")).split(".")[:3])
        if package in _EXTRA_BY_PACKAGE and not isinstance(error, ImportError):
            command = f'pip install "rollick[{_EXTRA_BY_PACKAGE[package]}]"'
            raise Error(f"{env_id} needs an extra. Install it with: {command}") from error
        raise Error(
            f"Cannot make {env_id!r}: {error} Pass a registered Gymnasium id, module:Id for one "
            "that a package registers, or my_env.py:MyEnv."
        ) from error
    except USER_EXCEPTIONS as error:
        raise wrap_user_exception(f"Making {env_id}", error) from error
