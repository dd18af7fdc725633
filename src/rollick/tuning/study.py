"""`tune`: a hyperparameter search whose winner has to beat the defaults on held-out seeds."""

import concurrent.futures
import dataclasses
import functools
import math
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import stdtrit  # scipy.stats would take most of a second to import

from rollick.agents.base import Agent
from rollick.distributed.cluster import ClusterConfig
from rollick.distributed.jobs import JobFailedError, Submit, create_executor
from rollick.envs.source import EnvSource, get_source_name, make_serializable
from rollick.errors import Error, validate_number
from rollick.files import to_path
from rollick.settings import coerce_to_int
from rollick.training.agent_selection import (
    AgentOverrides,
    create_agent_selector,
    get_agent_name,
    reserve_cpu_devices,
)
from rollick.training.task_sources import read_env_specs
from rollick.tuning.search_space import suggest_settings
from rollick.tuning.study_file import TrialState, open_study, optuna
from rollick.tuning.trial import RUNG_FRACTIONS, TrialResult, run_trial

CONFIRMATION_SEED_COUNT = 5
MIN_SAMPLE_COUNT = 3  # of seeds in the confirmation, and of trials behind a pruning threshold
CONFIRMATION_SEED_STRIDE = 10**6
TRIALS_PER_WORKER = 25  # into which the time is divided
SEARCH_TIME_FRACTION = 0.65  # the rest is for the confirmation
MIN_TRIAL_SECONDS = 4  # since each trial compiles anew
SIGNIFICANCE_LEVEL = 0.05


@dataclasses.dataclass(frozen=True)
class Tuned:
    """The result of `tune`.

    Attributes:
        agent: The agent to train with: the winner if it is better, and otherwise the defaults.
        is_better: Whether the winner beat the defaults significantly on held-out seeds.
        winner: The settings of the best trial.
        scores: The scores of the "winner" and the "defaults", for each held-out seed.
        steps: The environment steps in each trial.
        trials: The number of trials that were "complete", "pruned" and "fail".
    """

    agent: Agent
    is_better: bool
    winner: dict[str, Any]
    scores: dict[str, list[float]]
    steps: int
    trials: dict[str, int]


def tune(
    env: EnvSource,
    agent: Agent | AgentOverrides | None = None,
    *,
    seconds: float,
    steps: int | None = None,
    trials: int | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    on_trial: Callable[[], object] = lambda: None,
) -> Tuned:
    """Search for hyperparameters that beat the defaults. It needs the extra `cluster`.

    Args:
        env: One environment, as in `train`.
        agent: The agent to tune. The settings that it changes stay fixed.
        seconds: The approximate duration of this call.
        steps: The environment steps in each trial. By default, what fits the time.
        trials: End the search once the study has this many trials.
        seed: Determines the sampler and the trials' seeds.
        out: The study's directory. An existing study is continued.
        workers: The number of Ray workers that run trials.
        cluster: The address of a Ray cluster for `workers`. By default a private one is started.
        on_trial: Called as each trial ends.

    Returns:
        The agent to train with, and the evidence for it.

    Raises:
        Error: If an argument or the stored study is invalid, or no trial completes.
    """
    start_time, cluster_config = time.monotonic(), ClusterConfig.from_arguments(workers, cluster)
    validate_number("seconds", seconds, 1)
    validate_number("seed", seed, 0, 2**32, integer=True)
    steps, trials = coerce_to_int(steps), coerce_to_int(trials)
    for name, count in ("steps", steps), ("trials", trials):
        validate_number(name, 1 if count is None else count, 1, integer=True)
    if isinstance(env, list):
        raise Error("tune takes one environment, not a list.")
    reserve_cpu_devices(agent)
    _, (env_spec,) = read_env_specs([env])
    default_agent = create_agent_selector(agent, False, None)((env_spec.task_spec,))
    fixed_names = (
        {*agent.settings}
        if isinstance(agent, AgentOverrides)
        else _get_changed_names(default_agent)
    )
    fixed_settings = {
        name: getattr(default_agent, name) for name in sorted(fixed_names - {"torso"})
    }
    identity = {
        "environment": get_source_name(env),
        "agent": get_agent_name(default_agent),
        "settings": repr(fixed_settings),
    }
    trial_seconds, worker_count = max(MIN_TRIAL_SECONDS, seconds / TRIALS_PER_WORKER), workers or 1
    job = functools.partial(run_trial, make_serializable(env))
    with (
        open_study(None if out is None else to_path(out), seed, identity) as study,
        create_executor(job, cluster_config) as submit,
    ):
        if "limits" not in study.user_attrs:
            probe_limits = {"seconds": trial_seconds, "target": env_spec.reward_threshold}
            trial_steps = steps or _choose_trial_steps(submit(default_agent, seed, probe_limits))
            timeout = None if steps else 2 * trial_seconds
            study.set_user_attr("limits", {"steps": trial_steps, "seconds": timeout})
        limits = study.user_attrs["limits"]
        if steps not in (None, limits["steps"]):
            raise Error(f"The study's trials have {limits['steps']:,} steps. Leave steps out.")
        search = _TrialScheduler(study, submit, default_agent, fixed_names, seed, on_trial)
        search.run_trials(
            worker_count, start_time + SEARCH_TIME_FRACTION * seconds, trials or math.inf
        )
        trial_counts = {
            state.name.lower(): len(study.get_trials(states=[state]))
            for state in (TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)
        }
        if not trial_counts["complete"]:
            raise Error(f"No trial completed. {search.latest_error}")
        winner = study.best_trial.user_attrs["settings"]
        agents = {"winner": dataclasses.replace(default_agent, **winner), "defaults": default_agent}
        # These are never the seeds of an earlier confirmation.
        first_seed = seed + CONFIRMATION_SEED_STRIDE * len(study.trials)
        scores = _score_agents(
            submit, agents, limits, first_seed, worker_count, start_time + seconds
        )
    is_better = _is_significantly_higher(scores["winner"], scores["defaults"])
    selected_agent = agents["winner" if is_better else "defaults"]
    return Tuned(selected_agent, is_better, winner, scores, limits["steps"], trial_counts)


@dataclasses.dataclass
class _TrialScheduler:
    study: optuna.Study
    submit: Submit
    default_agent: Agent
    fixed_names: set[str]
    seed: int
    on_trial: Callable[[], object]
    latest_error: str = ""

    def run_trials(self, worker_count: int, deadline: float, max_trial_count: float) -> None:
        running_trials = dict[concurrent.futures.Future, optuna.Trial]()
        finished_count = len(self.study.get_trials(False, [TrialState.COMPLETE, TrialState.PRUNED]))
        while True:
            trial_count = finished_count + len(running_trials)
            is_within_budget = time.monotonic() < deadline and trial_count < max_trial_count
            if len(running_trials) < worker_count and (is_within_budget or not trial_count):
                trial = self.study.ask()
                running_trials[self._submit_trial(trial)] = trial
            elif running_trials:
                finished, _ = concurrent.futures.wait(running_trials, return_when="FIRST_COMPLETED")
                for future in finished:
                    self._record_result(running_trials.pop(future), _get_trial_result(future))
                    finished_count += 1
            else:
                return

    def _submit_trial(self, trial: optuna.Trial) -> concurrent.futures.Future:
        settings = suggest_settings(trial, self.default_agent, self.fixed_names)
        trial.set_user_attr("settings", settings)
        return self.submit(
            dataclasses.replace(self.default_agent, **settings),
            self.seed + 1 + trial.number,
            self.study.user_attrs["limits"],
            self._compute_pruning_thresholds(),
        )

    def _compute_pruning_thresholds(self) -> list[float]:
        """The median stopping rule. It is sent with the trial, which may be on another machine."""
        completed_trials, thresholds = self.study.get_trials(False, [TrialState.COMPLETE]), []
        for rung in range(len(RUNG_FRACTIONS)):
            values = (trial.intermediate_values.get(rung, math.nan) for trial in completed_trials)
            returns = [value for value in values if not math.isnan(value)]
            has_enough = len(returns) >= MIN_SAMPLE_COUNT
            thresholds.append(float(np.median(returns)) if has_enough else -math.inf)
        return thresholds

    def _record_result(self, trial: optuna.Trial, result: TrialResult) -> None:
        for rung, train_return in enumerate(result.rung_returns):
            trial.report(train_return, rung)
        if math.isnan(result.score):
            self.study.tell(trial, state=TrialState.FAIL if result.error else TrialState.PRUNED)
        else:
            self.study.tell(trial, result.score)
        self.latest_error = result.error or self.latest_error
        self.on_trial()


def _get_trial_result(future: concurrent.futures.Future) -> TrialResult:
    try:
        return future.result()
    except JobFailedError as error:
        return TrialResult(math.nan, [], error=str(error))


def _get_changed_names(agent: Agent) -> set[str]:
    fields = dataclasses.fields(agent)
    return {field.name for field in fields if getattr(agent, field.name) != field.default}


def _choose_trial_steps(probe: concurrent.futures.Future) -> int:
    """Too few steps for the defaults to solve the task, or all good settings would tie."""
    result = probe.result()
    if result.error:
        raise Error(result.error)
    return max(result.step_count // (2 if result.has_reached_target else 1), 1000)


def _score_agents(
    submit: Submit,
    agents: dict[str, Agent],
    limits: dict[str, Any],
    first_seed: int,
    worker_count: int,
    deadline: float,
) -> dict[str, list[float]]:
    """Train each agent on the same held-out seeds."""
    scores: dict[str, list[float]] = {name: [] for name in agents}
    batch_size = min(math.ceil(worker_count / len(agents)), 4 * CONFIRMATION_SEED_COUNT)
    while (seed_count := len(scores["winner"])) < MIN_SAMPLE_COUNT or (
        seed_count < CONFIRMATION_SEED_COUNT and time.monotonic() < deadline
    ):
        seeds = range(first_seed + seed_count, first_seed + seed_count + batch_size)
        futures = [(name, submit(agents[name], seed, limits)) for seed in seeds for name in agents]
        for name, future in futures:
            if (result := _get_trial_result(future)).error and name == "defaults":
                raise Error(result.error)
            scores[name].append(result.score)
    return scores


def _is_significantly_higher(scores: list[float], baseline_scores: list[float]) -> bool:
    """A one-sided paired t-test. A failed trial's NaN makes it false."""
    differences = np.subtract(scores, baseline_scores)
    standard_error = differences.std(ddof=1) / math.sqrt(len(differences))
    critical_value = stdtrit(len(differences) - 1, 1 - SIGNIFICANCE_LEVEL)
    return bool(differences.mean() > critical_value * standard_error)
