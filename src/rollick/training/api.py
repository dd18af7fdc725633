"""`train` and `resume`."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rollick.agents.base import Agent
from rollick.envs.source import EnvSource
from rollick.files import PathLike, to_path
from rollick.training.agent_selection import AgentOverrides
from rollick.training.results import Progress, Run
from rollick.training.run_factory import ResumeOptions, TrainOptions, open_new_run, open_saved_run
from rollick.training.runners.factory import create_runner
from rollick.training.trainer import Trainer
from rollick.training.transfer import PolicySource

ProgressCallback = Callable[[Progress], object]


def train(
    env: EnvSource | PathLike | list[Any],
    agent: Agent | AgentOverrides | None = None,
    *,
    steps: int | None = None,
    seconds: float | None = None,
    target: float | Sequence[float] | None = None,
    patience: int | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    envs: int | None = None,
    processes: int | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    timeout: float | None = None,
    tensorboard: bool = False,
    log: PathLike | list[Any] | None = None,
    transfer: PolicySource | None = None,
    warm_start: PolicySource | None = None,
    freeze: int = 0,
    env_kwargs: Mapping[str, Any] | None = None,
    eval_env: EnvSource | list[Any] | None = None,
    eval_env_kwargs: Mapping[str, Any] | None = None,
    metrics: Mapping[str, str] | None = None,
    select_by: str = "return",
    constraints: Mapping[str, float] | None = None,
    effort: str = "normal",
    name: str | None = None,
    mlflow: PathLike | bool | None = None,
    on_progress: ProgressCallback | Sequence[ProgressCallback] | None = None,
) -> Run:
    """Train a policy, until the first of `steps`, `seconds` and `target` is reached.

    With none of them, the run ends at the environment's reward threshold, or when evaluation
    stops improving.

    Args:
        env: A Gymnasium id, `"file.py:Name"`, an environment, a vector or JAX environment, or a
            function that creates one; or the path of an offline dataset. A list of these is
            learned by one agent, with an equal part of the steps for each task.
        agent: A configuration such as `rollick.PPO()`. By default it is chosen from the spaces.
        steps: The maximum number of environment steps in training.
        seconds: The maximum training time.
        target: The mean of `select_by` at which to stop, for all tasks or for each.
        patience: Also stop after this many evaluations without improvement.
        seed: Determines the initial weights, the exploration noise and the episodes.
        out: The run directory to create. By default nothing is written.
        envs: The number of parallel environments to train on.
        processes: The number of local processes that step the environments.
        workers: The number of Ray workers that step the environments instead.
        cluster: The address of a Ray cluster for `workers`. By default a private one is started.
        timeout: The seconds after which a call of the environment counts as hung.
        tensorboard: Whether to write TensorBoard events into `out`.
        log: The path of an offline dataset to learn from, or one for each task. `env` then only
            supplies the spaces and the score.
        transfer: A run, policy or path whose shared layers initialize the agent.
        warm_start: A run, policy or path all of whose weights initialize the agent.
        freeze: The number of steps for which the pretrained shared layers are not updated.
        env_kwargs: Keyword arguments with which each environment instance is created.
        eval_env: The environment on which policies are scored and selected, or one for each task.
            It receives those of `env_kwargs` that it takes.
        eval_env_kwargs: Arguments for `eval_env` alone, which is then `env` by default.
        metrics: Keys of `info`, each with its reduction over an episode: "sum", "mean", "max" or
            "last".
        select_by: "return" or a key of `info`, by which policies are ranked. A leading minus sign
            minimizes it.
        constraints: Keys of `info`, each with the upper limit on the mean of its episode sums.
        effort: "normal", or "high" to spend more computation on each environment step.
        name: The run's name. By default it is made of the environment, the agent and the seed.
        mlflow: Where to track the run: a directory for a local MLflow store, a tracking URI, or
            True for MLflow's own default.
        on_progress: A function or a list of them, called with a `Progress` after each iteration.

    Returns:
        The best and the last policy, the score and the history.

    Raises:
        Error: If an argument is invalid, the environment fails or learning diverges. If training
            had begun, the exception's `run` attribute contains the results so far, as does that
            of a `KeyboardInterrupt`.
    """
    options = TrainOptions(
        steps=steps, seconds=seconds, target=target, patience=patience, seed=seed, out=out,
        envs=envs, processes=processes, workers=workers, cluster=cluster, timeout=timeout,
        tensorboard=tensorboard, log=log, transfer=transfer, warm_start=warm_start, freeze=freeze,
        env_kwargs=env_kwargs, eval_env=eval_env, eval_env_kwargs=eval_env_kwargs, metrics=metrics,
        select_by=select_by, constraints=constraints, effort=effort, name=name, mlflow=mlflow,
        on_progress=on_progress,
    )  # fmt: skip
    with contextlib.ExitStack() as stack:
        context = open_new_run(stack, env, agent, options)
        return Trainer(create_runner(context), [context]).train()[0]


def resume(
    run: PathLike,
    env: EnvSource | list[Any] | None = None,
    *,
    agent: Agent | None = None,
    steps: int | None = None,
    seconds: float | None = None,
    target: float | Sequence[float] | None = None,
    patience: int | None = None,
    processes: int | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    timeout: float | None = None,
    tensorboard: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    eval_env: EnvSource | list[Any] | None = None,
    eval_env_kwargs: Mapping[str, Any] | None = None,
    metrics: Mapping[str, str] | None = None,
    select_by: str | None = None,
    constraints: Mapping[str, float] | None = None,
    effort: str | None = None,
    name: str | None = None,
    mlflow: PathLike | bool | None = None,
    on_progress: ProgressCallback | Sequence[ProgressCallback] | None = None,
) -> Run:
    """Continue a saved run, exactly as if it had never stopped.

    If any of `steps`, `seconds`, `target` and `patience` is given, only those given apply.

    Args:
        run: The run directory.
        env: The run's environment, or one for each task. Optional for registered ids.
        agent: The run's agent, with any changed settings. Required only for a class or a `torso`
            of your own.
        steps: The new total of environment steps, including those already taken.
        seconds: The new total of training time.
        target: As in `train`.
        patience: As in `train`.
        processes: As in `train`.
        workers: As in `train`.
        cluster: As in `train`.
        timeout: As in `train`.
        tensorboard: As in `train`. A run that wrote events continues to.
        env_kwargs: Changes to the run's own. Required only for values that are not plain data.
        eval_env: The run's `eval_env`. Optional for registered ids.
        eval_env_kwargs: Like `env_kwargs`.
        metrics: Added to the run's own.
        select_by: If given, it must be the run's own.
        constraints: New limits for keys that the run already constrains.
        effort: If given, it must be the run's own.
        name: A new name.
        mlflow: As in `train`. If that store has the run, it is continued there.
        on_progress: As in `train`.

    Returns:
        The result of the whole run.

    Raises:
        Error: As in `train`, or if the directory is in use, is damaged, or does not match `env` or
            `agent`.
    """
    options = ResumeOptions(
        steps=steps, seconds=seconds, target=target, patience=patience, processes=processes,
        workers=workers, cluster=cluster, timeout=timeout, tensorboard=tensorboard,
        env_kwargs=env_kwargs, eval_env=eval_env, eval_env_kwargs=eval_env_kwargs, metrics=metrics,
        select_by=select_by, constraints=constraints, effort=effort, name=name, mlflow=mlflow,
        on_progress=on_progress,
    )  # fmt: skip
    with contextlib.ExitStack() as stack:
        context = open_saved_run(stack, to_path(run), env, agent, options)
        return Trainer(create_runner(context), [context]).train()[0]
