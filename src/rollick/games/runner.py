"""The runner for self-play, and the run that it advances."""

import concurrent.futures
import contextlib
import functools
import itertools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from rollick.collection.episode_statistics import EpisodeStatistics
from rollick.collection.validation import validate_finite_weights
from rollick.errors import Error
from rollick.evaluation.evaluator import EvaluationTimeout
from rollick.evaluation.plateau import PlateauDetector
from rollick.evaluation.score import Score
from rollick.games.alphazero import AlphaZero, SelfPlay, SelfPlayState
from rollick.games.matches import GameStepper, match
from rollick.games.player import Player
from rollick.storage import tensor_file
from rollick.storage.checkpoint import CheckpointFile
from rollick.storage.records import RunSummary
from rollick.storage.tensor_file import Header
from rollick.timer import PhaseTimer
from rollick.training.callbacks import Command
from rollick.training.config import RunConfig
from rollick.training.history import TrainingHistory
from rollick.training.results import Progress, Run, StopReason
from rollick.training.run_context import CheckpointContents, RunContext
from rollick.training.run_writer import RunWriter
from rollick.training.runners.base import Runner
from rollick.training.stopping import TaskBudget

DEFAULT_PATIENCE = 5  # lower than on environments, since evaluations are further apart
PLAYER_SIMULATIONS, UCT_SIMULATIONS = 100, 1000  # for each move of an evaluation game
MIN_INTERVAL_ITERATIONS = 4  # between evaluations
MIN_INTERVAL_FRACTION = 0.4  # of the steps at the previous evaluation


class SelfPlaySnapshot(NamedTuple):
    """A run between two iterations. Nothing that it refers to is modified later."""

    state: SelfPlayState
    statistics: EpisodeStatistics
    metrics: dict[str, float]
    history: TrainingHistory = TrainingHistory()
    plateau: PlateauDetector = PlateauDetector()
    latest_score: Score | None = None

    @property
    def last_evaluation_step(self) -> int:
        return self.history.evaluations[-1]["steps"] if self.history.evaluations else 0

    @property
    def current_score(self) -> Score | None:
        """`latest_score`, unless training has continued since."""
        is_current = self.last_evaluation_step == self.statistics.step_count
        return self.latest_score if is_current else None


class SelfPlayRun(RunContext):
    """Its score is the mean result of a match against UCT."""

    def __init__(
        self, self_play: SelfPlay, config: RunConfig, timer: PhaseTimer, writer: RunWriter | None
    ):
        super().__init__(config, timer, writer)
        self.self_play, game = self_play, self_play.game
        self.snapshot = SelfPlaySnapshot(self_play.create_initial_state(), EpisodeStatistics(), {})
        self._initial_player = Player(game, self_play.initial_weights)
        self._uct_player, self._game_stepper = Player(game, insight=True), GameStepper(game)
        self._notes: tuple[str, ...] = ()

    @functools.cached_property
    def budget(self) -> TaskBudget:
        """Computed at first use, when the timer includes any previous invocations."""
        conditions = self.config.stop_conditions.select_task(0, 1)
        return TaskBudget.from_stop_conditions(
            conditions, self.timer.start_time, None, DEFAULT_PATIENCE
        )

    @property
    def player(self) -> Player:
        return self._initial_player.replace_weights(self.snapshot.state.learner.averaged_weights)

    @property
    def step_count(self) -> int:
        return self.snapshot.statistics.step_count

    def evaluate_if_due(self) -> None:
        last_step = self.snapshot.last_evaluation_step
        interval = max(
            MIN_INTERVAL_ITERATIONS * self.self_play.steps_per_iteration,
            MIN_INTERVAL_FRACTION * last_step,
        )
        if self.self_play.agent.trials and self.step_count - last_step >= interval:
            self._evaluate_player()
            self.write_results()

    def get_score_stop_reason(self) -> StopReason | None:
        score, target = self.snapshot.current_score, self.budget.target
        if score and target is not None and score.mean - score.standard_error >= target:
            return "target"
        if self.snapshot.plateau.is_reached(self.step_count, self.budget.patience, target):
            return "plateau"
        return None

    def get_progress(self) -> Progress[Player]:
        return Progress(
            seed=self.config.seed,
            steps=self.step_count,
            seconds=self.timer.elapsed_seconds,
            episodes=self.snapshot.statistics.episode_count,
            train_return=None,
            score=self.snapshot.latest_score,
            target=self.budget.target,
            policy=self.player,
            notes=self.snapshot.history.resume_warnings,
        )

    def apply_command(self, command: Command) -> dict[str, Any]:
        if command.name != "record_metric":
            return super().apply_command(command)
        history = self.snapshot.history.add_recorded_metric(
            **command.arguments, step_count=self.step_count
        )
        self.snapshot = self.snapshot._replace(history=history)
        return {}  # the snapshot has the metric, so the command is never replayed

    def add_resume_warning(self, warning: str) -> None:
        history = self.snapshot.history.add_resume_warning(warning)
        self.snapshot = self.snapshot._replace(history=history)

    def write_results(self, reason: StopReason | None = None) -> None:
        # A resumed run leaves its directory's results unchanged until it has reached them.
        if not self.writer or self.step_count < self.writer.saved_step_count:
            return
        history, score = self.snapshot.history, self.snapshot.current_score
        summary = RunSummary(
            steps=self.step_count,
            seconds=self.timer.elapsed_seconds,
            reason=reason,
            target=self.budget.target,
            score=score.as_dict() if score else None,
            notes=[*history.resume_warnings, *self._notes],
            time_spent=self.timer.seconds_by_phase,
            history=list(history.evaluations),
            losses=list(history.losses),
            episodes=list(self.snapshot.statistics.logged_episodes),
        )
        self.writer.write_results([summary], self.player)
        self.timer.record_phase("saving")

    def finish_run(self, reason: StopReason) -> Run[Player, AlphaZero]:
        if not self.snapshot.metrics:
            self._notes += (
                f"The run ended before its first update, at "
                f"{2 * self.self_play.steps_per_iteration:,} steps. "
                "Give it a larger budget.",
            )
        checkpointed_snapshot = self.snapshot
        try:
            if self.self_play.agent.trials and not self.snapshot.current_score:
                self._evaluate_player()
                if not self.snapshot.current_score:
                    self._notes += ("There was no time left to evaluate the last player.",)
            self.write_results(reason)
            return self._create_result(reason, is_saved=True)
        finally:  # a run that had continued would not have had this evaluation
            self.snapshot = checkpointed_snapshot

    def abort_run(self, reason: StopReason) -> Run[Player, AlphaZero]:
        # A game that fails at once leaves the directory free for another attempt.
        if reason == "interrupted" or self.step_count:
            with contextlib.suppress(Error):  # the exception that is propagating matters more
                self.save_checkpoint()
                self.write_results(reason)
                return self._create_result(reason, is_saved=True)
        return self._create_result(reason, is_saved=False)

    def save_state(self) -> CheckpointContents:
        snapshot, state = self.snapshot, self.snapshot.state
        header = {
            "tally": snapshot.statistics.save_state(),
            "metrics": snapshot.metrics,
            "log": snapshot.history,
            "plateau": snapshot.plateau.save_state(),
            "score": snapshot.latest_score and snapshot.latest_score.as_dict(),
        }
        arrays = tensor_file.flatten_tree((state.learner, state.game_batch))
        return CheckpointContents(header, arrays, (state.replay,))

    def load_state(self, checkpoint: CheckpointFile) -> Header:
        template, statistics = self.snapshot.state, EpisodeStatistics()
        header, arrays = checkpoint.read_checkpoint()
        learner, game_batch = tensor_file.restore_tree(
            (template.learner, template.game_batch), arrays
        )
        (replay,) = checkpoint.read_ring_buffers((template.replay,))
        statistics.load_state(header["tally"])
        self.snapshot = SelfPlaySnapshot(
            state=SelfPlayState(learner, game_batch, replay),
            statistics=statistics,
            metrics=header["metrics"],
            history=TrainingHistory.from_lists(*header["log"]),
            plateau=PlateauDetector.from_state(header["plateau"]),
            latest_score=header["score"] and Score.from_dict(header["score"]),
        )
        return header

    def _evaluate_player(self) -> None:
        """Every evaluation uses the same openings and playouts, so that scores are comparable."""
        snapshot, seed = self.snapshot, self.config.seed
        move_seeds = itertools.count(seed)

        def choose_move(player: Player, simulations: int, state: Any) -> int:
            if time.monotonic() > self.budget.evaluation_deadline:
                raise EvaluationTimeout
            return player.move(state, simulations=simulations, seed=next(move_seeds))

        with contextlib.suppress(EvaluationTimeout):
            outcome = match(
                self._game_stepper,
                functools.partial(choose_move, self.player, PLAYER_SIMULATIONS),
                functools.partial(choose_move, self._uct_player, UCT_SIMULATIONS),
                self.self_play.agent.trials,
                seed=seed,
            )
            score = Score(outcome.results, tuple(map(len, outcome.moves)), stochastic=False)
            row = snapshot.statistics.create_history_row(self.timer.elapsed_seconds, score.mean)
            self.snapshot = snapshot._replace(
                history=snapshot.history.add_evaluation(
                    row | snapshot.metrics | dict(snapshot.history.recorded_metrics)
                ),
                plateau=snapshot.plateau.add_score(score, self.step_count, None),
                latest_score=score,
            )
        self.timer.record_phase("evaluation")

    def _create_result(self, reason: StopReason, is_saved: bool) -> Run[Player, AlphaZero]:
        return Run(
            policy=self.player,
            last=self.player,
            score=self.snapshot.current_score,
            steps=self.step_count,
            seconds=self.timer.elapsed_seconds,
            reason=reason,
            target=self.budget.target,
            agent=self.self_play.agent,
            history=list(self.snapshot.history.evaluations),
            notes=self.snapshot.history.resume_warnings + self._notes,
            seed=self.config.seed,
            time_spent=dict(self.timer.seconds_by_phase),
            out=self.writer.directory if self.writer and is_saved else None,
            name=self.config.get_run_name([self.self_play.game.name], self.self_play.agent),
        )


class SelfPlayRunner(Runner[SelfPlayRun]):
    """An iteration plays some moves of every game in threads, and meanwhile learns from replay."""

    def __init__(self, thread_count: int):
        super().__init__()
        self._executor = self.enter_context(
            concurrent.futures.ThreadPoolExecutor(thread_count, "rollick-self-play")
        )

    def run_iterations(self, runs: Sequence[SelfPlayRun]) -> Sequence[SelfPlayRun]:
        for run in runs:
            if run.is_resuming:  # an evaluation may be due at the checkpoint
                run.is_resuming = False
            elif run.step_count + run.self_play.steps_per_iteration > run.budget.max_steps:
                run.stop_reason = "steps"
            elif time.monotonic() >= run.budget.deadline:
                run.stop_reason = "seconds"
            else:
                self._run_iteration(run)
                run.save_checkpoint_if_due()
        return runs

    def _run_iteration(self, run: SelfPlayRun) -> None:
        snapshot, self_play = run.snapshot, run.self_play
        thread_results = self_play.submit_rollouts(snapshot.state, self._executor)
        learner, metrics = self_play.run_updates(snapshot.state)
        validate_finite_weights(learner.weights)
        run.timer.record_phase("learning")
        game_batch, examples, outcomes = jax.tree.map(
            lambda *parts: np.concatenate(parts), *thread_results
        )
        statistics = snapshot.statistics.get_snapshot()
        statistics.step_count += self_play.steps_per_iteration
        if (is_finished := outcomes.length > 0).any():
            results, lengths = outcomes.result[is_finished], outcomes.length[is_finished]
            statistics.add_episodes(results.tolist(), lengths.tolist(), run.timer.elapsed_seconds)
        run.snapshot = snapshot._replace(
            state=SelfPlayState(learner, game_batch, snapshot.state.replay.add_rows(examples)),
            statistics=statistics,
            metrics=metrics,
            history=snapshot.history.add_losses(statistics.step_count, metrics),
        )
        run.timer.record_phase("acting")
