"""Gumbel AlphaZero: self-play by tree search, and a network trained to predict that search."""

import dataclasses
import functools
import operator
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rollick.agents.base import Metrics, compute_explained_variance
from rollick.agents.common.optimizer import Adam, compute_learning_rate
from rollick.backend import compile_function
from rollick.errors import Error
from rollick.games.game import UNKNOWN, Game, State, cast_state, read_game_spec
from rollick.games.gumbel_search import apply_network, evaluate_by_network, run_gumbel_search
from rollick.games.network import MAX_DEPTH, MAX_WIDTH, NetworkLayout, PolicyValueNetwork
from rollick.games.tree import select_rows
from rollick.networks.layers import create_normal_initializer
from rollick.replay.ring_buffer import MAX_BYTES, RingBuffer
from rollick.settings import Settings, setting
from rollick.types import Array

DEFAULT_WIDTH = 32
DEFAULT_DEPTH = 5
MAX_TOTAL_EDGE_COUNT = 2**28  # over all search trees: 5 GB
MOVES_PER_ITERATION = 16  # in each parallel game
# Minibatches are sampled from a window of the most recent positions.
MIN_WINDOW_ITERATIONS = 4
WINDOW_FRACTION = 0.3  # of all positions so far
WARMUP_UPDATES = 20
LEARNING_RATE_DECAY_UPDATES = 2000
AVERAGING_FRACTION = 0.02  # the horizon of the weight average, as a fraction of all updates so far
# An exploratory move ignores the search. Its probability at a ply is INITIAL * DECAY**ply + MIN.
INITIAL_EXPLORATION_PROBABILITY = 0.6
EXPLORATION_DECAY = 0.75
MIN_EXPLORATION_PROBABILITY = 0.01
ACTING_STREAM, LEARNING_STREAM = 0, 1  # independent random streams
OPTIMIZER = Adam(flat=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AlphaZero(Settings):
    """The settings of self-play by Gumbel AlphaZero (Danihelka et al., 2022)."""

    simulations: int = setting(32, 2, 4096, whole=True)  # per move
    considered: int = setting(8, 2, 256, whole=True)  # root moves in sequential halving
    games: int = setting(32, 1, 2**14, whole=True)  # parallel games
    threads: int = setting(2, 1, 256, whole=True)  # that the games are split across
    width: int | None = setting(None, 1, MAX_WIDTH, whole=True)  # convolution channels
    depth: int | None = setting(None, 1, MAX_DEPTH, whole=True)  # convolution layers
    learning_rate: float = setting(2e-3, 0, 1)
    batch: int = setting(128, 1, 2**14, whole=True)  # minibatch size
    reuse: float = setting(4, 0.01, 100)  # replay ratio: samples drawn per new position
    lam: float = setting(0.8, 0, 1)  # lambda of the TD(lambda) value targets
    replay: int = setting(1_000_000, 1, 10**8, whole=True)  # replay buffer capacity
    trials: int = setting(16, 0, 10_000, whole=True)  # evaluation games against UCT


class TrainingExamples(NamedTuple):
    """States with their policy and value targets. On the host, `state` is stored as bytes."""

    state: State
    policy: Array
    value: Array


class GameBatchState(NamedTuple):
    """The parallel games in progress. On the host, `states` is stored as bytes."""

    states: State
    move_counts: Array


class LearnerState(NamedTuple):
    """The weights and the optimizer state."""

    weights: PolicyValueNetwork
    averaged_weights: PolicyValueNetwork  # used for self-play and evaluation
    optimizer_state: Any


class SelfPlayState(NamedTuple):
    """All mutable state of self-play."""

    learner: LearnerState
    game_batch: GameBatchState
    replay: RingBuffer


class GameOutcomes(NamedTuple):
    """The games that ended during an iteration. Each field is [time, game]."""

    length: Array  # 0 where no game ended
    result: Array  # for the player who moved first


class SelfPlayRollout(NamedTuple):
    """One iteration of self-play in a batch of games."""

    game_batch: GameBatchState
    examples: TrainingExamples  # [time * game, ...]
    outcomes: GameOutcomes


class SelfPlay:
    """Data collection and network updates for Gumbel AlphaZero.

    Args:
        game: The rules.
        agent: The settings.
        seed: The seed of the initial weights, the search noise and the minibatches.
        pretrained_weights: Pretrained weights for a warm start.

    Attributes:
        first: The initial weights.
        steps: The number of moves in one iteration, over all games.

    Raises:
        Error: If `pretrained_weights` does not fit the game and the settings, or the settings
            are inconsistent.
    """

    def __init__(
        self,
        game: Game,
        agent: AlphaZero,
        seed: int,
        pretrained_weights: PolicyValueNetwork | None = None,
    ):
        self.game = game
        self.agent = agent
        self.seed = seed
        self._spec = read_game_spec(game)
        layout = NetworkLayout.from_spec(
            self._spec,
            width=agent.width
            or (pretrained_weights.width if pretrained_weights else DEFAULT_WIDTH),
            depth=agent.depth
            or (pretrained_weights.depth if pretrained_weights else DEFAULT_DEPTH),
        )
        initializer = create_normal_initializer(np.random.default_rng(seed))
        self.initial_weights = pretrained_weights or PolicyValueNetwork.from_layout(
            layout, initializer
        )
        expected_shapes = jax.tree.map(np.shape, PolicyValueNetwork.create_template(layout))
        if jax.tree.map(np.shape, self.initial_weights) != expected_shapes:
            raise Error(
                f"warm_start, of width {self.initial_weights.width} and depth "
                f"{self.initial_weights.depth}, does not "
                f"fit {game.name!r:.100} with width={layout.width} and depth={layout.depth}. Omit "
                "width and depth, and use a player that was trained on this game."
            )
        if agent.games % agent.threads:
            raise Error(f"games={agent.games} must be a multiple of threads={agent.threads}.")
        if agent.games * agent.simulations * self._spec.move_count > MAX_TOTAL_EDGE_COUNT:
            raise Error(
                f"games={agent.games} times simulations={agent.simulations} times "
                f"{self._spec.move_count} moves exceeds {MAX_TOTAL_EDGE_COUNT:,} search tree "
                "edges. Reduce games or simulations."
            )
        self.steps_per_iteration = MOVES_PER_ITERATION * agent.games
        self._compiled_collect_rollout = compile_function(self._collect_rollout)
        self._compiled_update_learner = compile_function(self._update_learner)

    def create_initial_state(self) -> SelfPlayState:
        """Return the initial weights, new games and an empty replay buffer."""
        game_count = self.agent.games
        initial_state = cast_state(self.game.start(), self._spec)
        states = _pack_states(
            jax.tree.map(lambda leaf: np.stack([leaf] * game_count), initial_state)
        )
        template = TrainingExamples(
            state=states,
            policy=np.zeros((1, self._spec.move_count), np.float16),
            value=np.zeros(1, np.float32),
        )
        row_bytes = sum(field[0].nbytes for field in jax.tree.leaves(template))
        capacity = max(min(self.agent.replay, MAX_BYTES // row_bytes), 2 * self.steps_per_iteration)
        return SelfPlayState(
            learner=LearnerState(
                self.initial_weights, self.initial_weights, OPTIMIZER.init(self.initial_weights)
            ),
            game_batch=GameBatchState(states, np.zeros(game_count, np.int32)),
            replay=RingBuffer.create_empty(template, capacity),
        )

    def submit_rollouts(
        self, state: SelfPlayState, executor: Executor
    ) -> Iterator[SelfPlayRollout]:
        """Start one iteration of self-play in the background.

        The games are split across threads, since one XLA call gains nothing from a second core.

        Args:
            state: Supplies the averaged weights and the games in progress.
            executor: A pool of `agent.threads` threads.

        Returns:
            An iterator that blocks for the rollout of each thread, in order.
        """
        thread_count = self.agent.threads
        rng = self._create_rng(state.replay, ACTING_STREAM)
        keys = rng.integers(2**32, size=(thread_count, 2), dtype=np.uint32)

        def collect_shard(thread_index: int) -> SelfPlayRollout:
            shard = jax.tree.map(
                lambda leaf: np.split(leaf, thread_count)[thread_index], state.game_batch
            )
            shard = shard._replace(states=self._unpack_states(shard.states))
            rollout = self._compiled_collect_rollout(
                state.learner.averaged_weights, shard, keys[thread_index]
            )
            game_batch, examples, outcomes = jax.device_get(rollout)
            return SelfPlayRollout(
                game_batch._replace(states=_pack_states(game_batch.states)),
                examples._replace(state=_pack_states(examples.state)),
                outcomes,
            )

        return executor.map(collect_shard, range(thread_count))

    def run_updates(self, state: SelfPlayState) -> tuple[LearnerState, Metrics]:
        """Run one iteration's updates on earlier data, so that they can overlap with the rollouts.

        Returns:
            The new learner state and the mean metrics, which are empty if replay is empty.
        """
        agent, learner, replay = self.agent, state.learner, state.replay
        row_count = int(replay.total_row_count)
        if not row_count:
            return learner, {}
        rng = self._create_rng(replay, LEARNING_STREAM)
        window_size = max(
            MIN_WINDOW_ITERATIONS * self.steps_per_iteration, int(WINDOW_FRACTION * row_count)
        )
        # Exclude the oldest iteration in the buffer: an interrupted one may have overwritten it.
        window_size = min(window_size, row_count, replay.capacity - self.steps_per_iteration)
        update_count = max(1, round(agent.reuse * self.steps_per_iteration / agent.batch))
        first_update_index = (row_count // self.steps_per_iteration - 1) * update_count
        update_metrics = []
        for update_index in range(first_update_index, first_update_index + update_count):
            rows = (row_count - 1 - rng.integers(window_size, size=agent.batch)) % replay.capacity
            batch = jax.tree.map(operator.itemgetter(rows), replay.rows)
            batch = batch._replace(state=self._unpack_states(batch.state))
            warmup_scale = min(1, (update_index + 1) / WARMUP_UPDATES)
            learning_rate = compute_learning_rate(
                agent.learning_rate * warmup_scale, update_index, LEARNING_RATE_DECAY_UPDATES
            )
            symmetry_indices = rng.integers(2**30, size=agent.batch)
            averaging_rate = np.float32(1 / (1 + AVERAGING_FRACTION * update_index))
            learner, metrics = self._compiled_update_learner(
                learner, batch, symmetry_indices, learning_rate, averaging_rate
            )
            update_metrics.append(metrics)
        mean_metrics = jax.tree.map(
            lambda *values: float(np.mean(values)), *jax.device_get(update_metrics)
        )
        return jax.device_get(learner), mean_metrics

    def _unpack_states(self, packed_states: State) -> State:
        """Invert `_pack_states`."""

        def unpack_leaf(template: Any, data: np.ndarray) -> np.ndarray:
            return data.view(template.dtype).reshape(len(data), *template.shape)

        return jax.tree.map(unpack_leaf, self._spec.state, packed_states)

    def _create_rng(self, replay: RingBuffer, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, int(replay.total_row_count), stream])

    def _collect_rollout(
        self, network: PolicyValueNetwork, game_batch: GameBatchState, key_data: Array
    ) -> SelfPlayRollout:
        game, agent = self.game, self.agent
        game_count = len(game_batch.move_counts)
        evaluate_leaves = functools.partial(evaluate_by_network, game, network)
        new_games = jax.vmap(lambda _: GameBatchState(game.start(), np.int32(0)))(
            game_batch.move_counts
        )

        def play_move(
            game_batch: GameBatchState, noise: tuple[Array, Array]
        ) -> tuple[GameBatchState, Any]:
            states, move_counts = game_batch
            gumbel_noise, (uniform_sample, inverse_temperature) = noise
            search = run_gumbel_search(
                game, evaluate_leaves, states, gumbel_noise, agent.simulations, agent.considered
            )
            # Exploratory moves sample the tempered prior, and reach states that search avoids.
            is_exploratory = uniform_sample < (
                INITIAL_EXPLORATION_PROBABILITY * EXPLORATION_DECAY**move_counts
                + MIN_EXPLORATION_PROBABILITY
            )
            tempered_logits = inverse_temperature[:, None] * jnp.log(search.prior)
            exploration_scores = jnp.where(
                search.prior > 0, tempered_logits + gumbel_noise, -np.inf
            )
            moves = jnp.where(is_exploratory, exploration_scores.argmax(-1), search.move)
            next_states = jax.vmap(game.play)(states, moves)
            move_counts = move_counts + 1
            _, results = jax.vmap(game.insight)(next_states)
            results = jnp.where((results == UNKNOWN) & (move_counts >= game.move_limit), 0, results)
            is_finished = results != UNKNOWN
            outcomes = GameOutcomes(
                length=move_counts * is_finished,
                result=jnp.where(move_counts % 2, -results, results),
            )
            examples = TrainingExamples(states, search.policy.astype(np.float16), search.value)
            next_batch = select_rows(
                is_finished, new_games, GameBatchState(next_states, move_counts)
            )
            return next_batch, (examples, outcomes, results, is_exploratory)

        key = jax.random.wrap_key_data(key_data, impl="threefry2x32")
        gumbel_key, uniform_key = jax.random.split(key)
        gumbel_shape = MOVES_PER_ITERATION, game_count, self._spec.move_count
        noise = (
            jax.random.gumbel(gumbel_key, gumbel_shape, np.float32),
            jax.random.uniform(uniform_key, (MOVES_PER_ITERATION, 2, game_count), np.float32),
        )
        game_batch, (examples, outcomes, results, is_exploratory) = jax.lax.scan(
            play_move, game_batch, noise
        )
        value_targets = compute_lambda_returns(examples.value, results, is_exploratory, agent.lam)
        examples = jax.tree.map(
            lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), examples._replace(value=value_targets)
        )
        return SelfPlayRollout(game_batch, examples, outcomes)

    def _update_learner(
        self,
        learner: LearnerState,
        batch: TrainingExamples,
        symmetry_indices: Array,
        learning_rate: Array,
        averaging_rate: Array,
    ) -> tuple[LearnerState, Metrics]:
        def apply_symmetry(state: State, policy: Array, symmetry_index: Array) -> Any:
            symmetries = self.game.symmetries(state, policy.astype(np.float32))
            return jax.tree.map(
                lambda *leaves: jnp.stack(leaves)[symmetry_index % len(leaves)], *symmetries
            )

        states, target_policy = jax.vmap(apply_symmetry)(
            batch.state, batch.policy, symmetry_indices
        )
        examples = TrainingExamples(states, target_policy, batch.value)
        gradients, metrics = jax.grad(compute_loss, has_aux=True)(
            learner.weights, self.game, examples
        )
        weights, optimizer_state = OPTIMIZER.step(
            learner.weights, gradients, learner.optimizer_state, learning_rate
        )
        averaged_weights = optax.incremental_update(
            weights, learner.averaged_weights, averaging_rate
        )
        return LearnerState(weights, averaged_weights, optimizer_state), metrics


def compute_loss(
    weights: PolicyValueNetwork, game: Game, examples: TrainingExamples
) -> tuple[Array, Metrics]:
    """Return the policy cross-entropy plus twice the value cross-entropy, and metrics.

    Since (1 + tanh(v)) / 2 = sigmoid(2 v), the value is trained as a win probability. The
    `value_loss` metric is the mean squared error.

    Args:
        weights: The network to differentiate.
        game: The rules.
        examples: States [batch, ...], policy targets [batch, move] and value targets [batch].
    """
    prediction = apply_network(game, weights, examples.state)
    log_probs = jax.nn.log_softmax(prediction.logits)
    policy_loss = -(examples.policy * log_probs).sum(-1).mean()
    squared_error = jnp.mean((jnp.tanh(prediction.raw_value) - examples.value) ** 2)
    metrics = {
        "policy_loss": policy_loss,
        "value_loss": squared_error,
        "explained_variance": compute_explained_variance(squared_error, examples.value.var()),
        "entropy": -(jnp.exp(log_probs) * log_probs).sum(-1).mean(),
    }
    value_cross_entropy = optax.sigmoid_binary_cross_entropy(
        2 * prediction.raw_value, (1 + examples.value) / 2
    )
    return policy_loss + 2 * value_cross_entropy.mean(), metrics


def compute_lambda_returns(
    search_values: Array, next_results: Array, is_exploratory: Array, lam: float
) -> Array:
    """Return TD(lambda) targets that bootstrap from search values, so games need not finish.

    Args:
        search_values: The root value before each move, for the player to move, [time, game].
        next_results: The proven result after each move, for the opponent, or UNKNOWN, [time, game].
        is_exploratory: Whether each move ignored the search, which cuts the trace, [time, game].
        lam: The trace decay.

    Returns:
        The value target of each state, [time, game].
    """

    def compute_target(next_target: Array, step: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        value, next_result, is_exploratory = step
        outcome = -jnp.where(next_result == UNKNOWN, next_target, next_result)
        target = jnp.where(is_exploratory, value, value + lam * (outcome - value))
        return target, target

    steps = search_values, next_results, is_exploratory
    return jax.lax.scan(compute_target, -search_values[-1], steps, reverse=True)[1]


def _pack_states(states: State) -> State:
    """View each leaf as bytes, [batch, byte], so that states may store non-finite values."""
    return jax.tree.map(
        lambda leaf: np.ascontiguousarray(leaf).reshape(len(leaf), -1).view(np.uint8), states
    )
