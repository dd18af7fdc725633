"""`train` and `resume` for self-play."""

import contextlib
from collections.abc import Callable, Sequence

from rollick.envs.source import load_from_file
from rollick.envs.user_code import wrap_user_exception
from rollick.errors import Error
from rollick.files import PathLike, to_path
from rollick.games.alphazero import AlphaZero, SelfPlay
from rollick.games.game import Game
from rollick.games.player import Player
from rollick.games.runner import SelfPlayRun, SelfPlayRunner
from rollick.storage import records, run_directory
from rollick.storage.records import SELF_PLAY_AGENT_NAME, StoredRunConfig, TaskConfig
from rollick.storage.run_directory import CONFIG_FILE, PRETRAINED_FILE
from rollick.timer import PhaseTimer
from rollick.training import config as run_config
from rollick.training.config import RunConfig
from rollick.training.results import Progress, Run
from rollick.training.run_writer import RunWriter
from rollick.training.stopping import StopConditions
from rollick.training.trainer import Trainer

GameSource = Game | Callable[[], Game] | str
ProgressCallback = Callable[[Progress[Player]], object]


def train(
    game: GameSource,
    agent: AlphaZero | None = None,
    *,
    steps: int | None = None,
    seconds: float | None = None,
    target: float | None = None,
    patience: int | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    warm_start: Player | PathLike | None = None,
    tensorboard: bool = False,
    on_progress: ProgressCallback | Sequence[ProgressCallback] | None = None,
) -> Run[Player, AlphaZero]:
    """Learn a game by self-play, until the first of `steps`, `seconds` and `target` is reached.

    The score is the mean result against UCT. With no limit, the run ends when it stops improving.

    Args:
        game: A `Game`, a function that creates one, or `"file.py:Name"`.
        agent: The settings of self-play.
        steps: The maximum number of moves in training.
        seconds: The maximum training time.
        target: The score at which to stop.
        patience: Also stop after this many evaluations without improvement.
        seed: Determines the initial weights and the games.
        out: The run directory to create. By default nothing is written.
        warm_start: A player, or its path, whose weights initialize the network.
        tensorboard: Whether to write TensorBoard events into `out`.
        on_progress: A function or a list of them, called with a `Progress` after each iteration.

    Returns:
        The trained player, its score and the history.

    Raises:
        Error: If an argument is invalid, the game fails or learning diverges.
    """
    timer, game = PhaseTimer(), resolve_game(game)
    stop_conditions = StopConditions.from_arguments(steps, seconds, target, patience)
    config = RunConfig(stop_conditions, seed, None, on_progress)
    writer = RunWriter.from_output_directory(out, 1, tensorboard)
    if not isinstance(warm_start, Player | None):
        warm_start = Player.load(warm_start, game)
    agent = AlphaZero() if agent is None else agent
    context = _create_run(game, agent, config, warm_start, timer, writer)
    with contextlib.ExitStack() as stack:
        if writer:
            stored = _create_stored_config(context, warm_start, tensorboard)
            stack.enter_context(writer.claim_new_directory(stored, warm_start))
        return Trainer(SelfPlayRunner(agent.threads), [context]).train()[0]


def resume(
    run: PathLike,
    game: GameSource | None = None,
    *,
    agent: AlphaZero | None = None,
    steps: int | None = None,
    seconds: float | None = None,
    target: float | None = None,
    patience: int | None = None,
    tensorboard: bool = False,
    on_progress: ProgressCallback | Sequence[ProgressCallback] | None = None,
) -> Run[Player, AlphaZero]:
    """Continue a saved run of self-play, exactly as if it had never stopped.

    Args:
        run: The run directory.
        game: The run's game. It is code, which a run directory never contains.
        agent: Changed settings. By default the run's own.
        steps: The new total of moves, including those already played.
        seconds: The new total of training time.
        target: As in `train`.
        patience: As in `train`.
        tensorboard: As in `train`.
        on_progress: As in `train`.

    Returns:
        The result of the whole run.

    Raises:
        Error: As in `train`, or if the directory is in use, is damaged or is of another game.
    """
    timer, directory = PhaseTimer(), to_path(run)
    requested_conditions = StopConditions.from_arguments(steps, seconds, target, patience)
    stored = run_config.read_run_config(directory)
    if stored.agent != SELF_PLAY_AGENT_NAME:
        raise Error(f"{directory} is a run on an environment. Use rollick.resume.")
    if game is None:
        raise Error(
            f"The game of {directory} is code, recorded as {stored.name!r:.100}, and a run "
            "directory never chooses code to run. Name the game again, after the directory."
        )
    if (game := resolve_game(game)).name != stored.name:
        raise Error(f"The run plays {stored.name!r:.100}, not {game.name!r}. Give that game.")
    stop_conditions = run_config.resolve_stop_conditions(requested_conditions, stored)
    config = RunConfig(stop_conditions, stored.seed, None, on_progress)
    agent = agent or AlphaZero(**stored.settings)
    warm_start = Player.load(directory / PRETRAINED_FILE, game) if stored.pretrained else None
    with run_directory.lock_directory(directory):
        summaries = [records.read_run_summary(directory)]
        run_config.validate_new_totals(stop_conditions, stored, summaries)
        writer = RunWriter.from_saved_run(directory, stored, summaries, tensorboard)
        context = _create_run(game, agent, config, warm_start, timer, writer)
        context.load_checkpoint()
        updated = _create_stored_config(context, warm_start, tensorboard or stored.tensorboard)
        if warning := run_config.describe_version_changes(stored, updated):
            context.add_resume_warning(warning)
        records.write_record(directory / CONFIG_FILE, updated)
        return Trainer(SelfPlayRunner(agent.threads), [context]).train()[0]


def resolve_game(source: GameSource) -> Game:
    """Return the game that `source` is, creates or names."""
    if isinstance(source, str):
        path, _, name = source.rpartition(":")
        if not path.endswith(".py"):
            raise Error(f"Name a game as my_game.py:MyGame, not as {source!r:.100}.")
        source = load_from_file(to_path(path).resolve(), name)
    try:
        game = source() if callable(source) else source
    except Error:
        raise
    except Exception as error:
        raise wrap_user_exception("Creating the game", error) from error
    if not isinstance(game, Game):
        raise Error(f"{game!r:.100} is not a game. Derive its class from rollick.games.Game.")
    return game


def _create_run(
    game: Game,
    agent: AlphaZero,
    config: RunConfig,
    warm_start: Player | None,
    timer: PhaseTimer,
    writer: RunWriter | None,
) -> SelfPlayRun:
    config.validate_arguments(task_count=1)
    if not isinstance(agent, AlphaZero):
        raise Error(f"agent must be a rollick.games.AlphaZero(), not {agent!r:.100}.")
    if not (agent.trials or config.stop_conditions.is_independent_of_scores):
        raise Error("With no trials there is no score to stop at. Give only steps or seconds.")
    if warm_start and not warm_start.network:
        raise Error("UCT has no weights to start from. Leave warm_start out.")
    self_play = SelfPlay(game, agent, config.seed, warm_start.network if warm_start else None)
    return SelfPlayRun(self_play, config, timer, writer)


def _create_stored_config(
    run: SelfPlayRun, warm_start: Player | None, tensorboard: bool
) -> StoredRunConfig:
    game, agent = run.self_play.game, run.self_play.agent
    task = TaskConfig(game.name, env_id=None, env_count=agent.games, features=[])
    return run.config.to_stored_config([task], agent, tensorboard)._replace(
        agent=SELF_PLAY_AGENT_NAME, pretrained={"whole": True, "freeze": 0} if warm_start else None
    )
