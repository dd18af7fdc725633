"""How `on_progress` functions change a run, and the log by which a resumed run repeats that."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from rollick.envs.attributes import deserialize_values, serialize_values
from rollick.errors import Error, validate_choice
from rollick.storage.tensor_file import Arrays

COMMAND_NAMES = "request_stop", "record_metric", "set_env_attributes", "set_hyperparameters"
_CHECKPOINT_KEY = "callback_commands"


class Command(NamedTuple):
    """One call of a method of `Progress`."""

    name: str
    task_index: int | None  # None for all tasks
    arguments: dict[str, Any]


class CommandChannel:
    """Connects a `Progress` to its run while the callbacks are running."""

    def __init__(self, execute: Callable[[Command], object] | None = None):
        self.execute = execute

    def send_command(self, command: Command) -> None:
        if not self.execute:
            raise Error(
                f"{command.name} works only during the call of on_progress that received this "
                "Progress, in the process that trains."
            )
        self.execute(command)

    def __reduce__(self) -> tuple[Any, ...]:
        return CommandChannel, ()  # a copy of a `Progress` does not copy the run


@dataclasses.dataclass
class CommandLog:
    """The commands that followed the latest snapshot, which a checkpoint stores beside it."""

    commands: list[Command] = dataclasses.field(default_factory=list)
    replaces_callbacks: bool = False  # they have returned, so a resumed run does not call them
    is_closed: bool = False  # later commands are not logged
    is_replay_due: bool = False

    def add_command(self, command: Command) -> None:
        if not self.is_closed:
            arguments = deserialize_values(serialize_values(command.arguments))  # a copy
            self.commands.append(command._replace(arguments=arguments))

    def close(self) -> None:
        self.replaces_callbacks |= bool(self.commands)
        self.is_closed = True

    def save_state(self) -> Arrays:
        if not (self.commands or self.replaces_callbacks):
            return {}
        commands = list(map(list, self.commands))
        return {_CHECKPOINT_KEY: serialize_values([commands, self.replaces_callbacks])}

    @classmethod
    def from_state(cls, arrays: Arrays) -> "CommandLog":
        if _CHECKPOINT_KEY not in arrays:
            return cls()
        commands, replaces_callbacks = deserialize_values(arrays[_CHECKPOINT_KEY])
        log = cls([Command(*each) for each in commands], replaces_callbacks, is_replay_due=True)
        for command in log.commands:
            validate_choice("Each callback command", command.name, *COMMAND_NAMES)
        return log


def to_callback_list(on_progress: Any) -> list[Callable[[Any], object]]:
    """Return the `on_progress` argument as a list. Raise `Error` unless it has only functions."""
    if on_progress is None:
        return []
    callbacks = list(on_progress) if isinstance(on_progress, list | tuple) else [on_progress]
    if not all(map(callable, callbacks)):
        raise Error(
            f"on_progress must be a function or a list of functions, not {on_progress!r:.100}."
        )
    return callbacks
