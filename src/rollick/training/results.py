"""What a run reports to its caller, during training and at the end."""

import dataclasses
from pathlib import Path
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

from rollick.agents.base import Agent
from rollick.evaluation.objective import DEFAULT_OBJECTIVE, Objective
from rollick.evaluation.score import Score
from rollick.policy import Policy
from rollick.training.callbacks import Command, CommandChannel

PolicyType = TypeVar("PolicyType", default=Policy, covariant=True)
AgentType = TypeVar("AgentType", default=Agent, covariant=True)
StopReason = Literal[
    "target", "steps", "seconds", "plateau", "fitted", "callback", "interrupted", "error"
]


def describe_stop_reason(reason: str | None, target: float | None) -> str:
    return {
        "target": "Reached every target" if target is None else f"Reached the target of {target:g}",
        "steps": "Used up the budget of steps",
        "seconds": "Used up the budget of seconds",
        "plateau": "Stopped because evaluation no longer improves",
        "fitted": "Fitted the dataset",
        "callback": "Stopped by a callback",
        "interrupted": "Interrupted",
        "error": "Stopped by an error",
    }.get(reason or "", "Still running, or killed")


@dataclasses.dataclass(frozen=True)
class Progress(Generic[PolicyType]):
    """The argument of `on_progress`, which is called after each iteration while training waits.

    Its methods change the run. They work only during that call, and their effects are saved in
    checkpoints. Those of an entry of `tasks` record a metric or set attributes for that task alone.

    Attributes:
        seed: The run's seed.
        steps: The environment steps taken in training so far.
        seconds: The elapsed time, over all invocations of the run.
        episodes: The training episodes that have ended.
        train_return: The mean return of the latest training episodes.
        score: The latest evaluation.
        target: The mean return at which the run stops.
        policy: The current policy.
        notes: Messages for the user, such as the features found in the environment.
        tasks: With several tasks, the progress of each by its name.
        select_by: The quantity that ranks policies, and to which `target` applies.
    """

    seed: int
    steps: int
    seconds: float
    episodes: int
    train_return: float | None
    score: Score | None
    target: float | None
    policy: PolicyType
    notes: tuple[str, ...]
    tasks: dict[str, "Progress"] = dataclasses.field(default_factory=dict)
    select_by: str = "return"
    _channel: CommandChannel = dataclasses.field(
        default=CommandChannel(), repr=False, compare=False
    )
    _task_index: int | None = dataclasses.field(default=None, repr=False, compare=False)

    def request_stop(self) -> None:
        """End the run after this iteration, with the reason "callback". It can be resumed."""
        self._send_command("request_stop", {})

    def record_metric(self, name: str, value: float) -> None:
        """Add a column to the history. Each row from now on has its latest value.

        Raises:
            Error: If `name` is a built-in column, or `value` is not a finite number.
        """
        self._send_command("record_metric", {"name": name, "value": value})

    def set_env_attributes(self, /, **attributes: Any) -> None:
        """Set attributes in every instance of the environment, but not in an `eval_env`.

        Args:
            **attributes: Numbers, strings, None, numeric arrays, or lists, tuples and dicts of
                these.

        Raises:
            Error: If the environment lacks an attribute, or a value has another type.
        """
        self._send_command("set_env_attributes", attributes)

    def set_hyperparameters(self, /, **settings: Any) -> None:
        """Change settings of the agent for the rest of the run. Nothing is compiled again.

        Args:
            **settings: Numbers or schedules, as the agent takes them.

        Raises:
            Error: If a setting is fixed for the run, or a value is out of range.
        """
        self._send_command("set_hyperparameters", settings)

    def _send_command(self, name: str, arguments: dict[str, Any]) -> None:
        self._channel.send_command(Command(name, self._task_index, arguments))


def connect_progress(progress: Progress[Any], channel: CommandChannel) -> Progress[Any]:
    """Return `progress` with methods that send their commands to `channel`."""
    tasks = {
        name: dataclasses.replace(task_progress, _channel=channel, _task_index=index)
        for index, (name, task_progress) in enumerate(progress.tasks.items())
    }
    return dataclasses.replace(progress, tasks=tasks, _channel=channel)


@dataclasses.dataclass(frozen=True)
class Run(Generic[PolicyType, AgentType]):
    """The result of `train` and `resume`.

    Attributes:
        policy: The best policy that was evaluated.
        last: The policy at the end of training.
        score: The evaluation of `policy`, or None if the run ended before any.
        steps: The environment steps taken in training. Evaluation is not counted.
        seconds: The elapsed time, over all invocations of the run.
        reason: Why the run ended.
        target: The mean return at which the run was to stop.
        agent: The agent's configuration.
        history: One row for each evaluation, as in history.csv.
        notes: Messages for the user, such as the features found in the environment.
        seed: The run's seed.
        time_spent: Seconds by phase, such as "simulator" and "learning".
        out: The run directory, if the run was saved.
        tasks: With several tasks, the result of each by its name.
        is_feasible: Whether `policy` met every constraint in its evaluation. None without any.
        name: The run's name, as in run.json and MLflow.
        objective: The run's `metrics`, `select_by` and `constraints`.
    """

    policy: PolicyType
    last: PolicyType
    score: Score | None
    steps: int
    seconds: float
    reason: StopReason
    target: float | None
    agent: AgentType
    history: list[dict[str, Any]] = dataclasses.field(repr=False)
    notes: tuple[str, ...]
    seed: int
    time_spent: dict[str, float] = dataclasses.field(repr=False)
    out: Path | None = None
    tasks: dict[str, "Run"] = dataclasses.field(default_factory=dict, repr=False)
    is_feasible: bool | None = None
    name: str | None = None
    objective: Objective = dataclasses.field(default=DEFAULT_OBJECTIVE, repr=False)

    def as_dict(self) -> dict[str, Any]:
        """Return what `--json` prints: everything but the policies and the history."""
        fields: dict[str, Any] = {
            "name": self.name,
            "agent": type(self.agent).__name__.lower(),
            "seed": self.seed,
            "steps": self.steps,
            "seconds": self.seconds,
            "reason": self.reason,
            "target": self.target,
            "score": self.score and self.score.as_dict(),
            "is_feasible": self.is_feasible,
            "notes": self.notes,
            "time_spent": self.time_spent,
            "out": self.out and str(self.out),
        }
        if self.tasks:
            fields["tasks"] = {name: run.as_dict() for name, run in self.tasks.items()}
        return fields

    def __str__(self) -> str:
        agent_name, cause = (
            type(self.agent).__name__,
            describe_stop_reason(self.reason, self.target),
        )
        text = f"{cause}: {self.steps:,} steps of {agent_name} in {self.seconds:.1f} s."
        for name, run in self.tasks.items():
            text += f"\n  {name}: {run.score or 'no score'}."
            if run.reason == "target":
                text += f" {describe_stop_reason(run.reason, run.target)}."
        text += f" Score {self.score}." if self.score else ""
        if self.is_feasible is False:
            text += "\n" if self.tasks else " "
            text += "Infeasible: the policy does not meet the constraints."
        return text
