"""A finite-horizon constrained MDP, with its exact solution by linear programming."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from scipy import optimize

import rollick

HORIZON, STATE_COUNT, ACTION_COUNT = 4, 4, 3
COST_KEYS = "wear", "fuel"
_RNG = np.random.default_rng(0)
TRANSITIONS = _RNG.dirichlet(np.ones(STATE_COUNT), (STATE_COUNT, ACTION_COUNT))
# Action 0 is free and earns nothing. Action 1 incurs the first cost, and action 2 the second.
REWARDS = np.array([[0, 1.0, 0.3], [0, 0.2, 0.9], [0, 0.6, 0.1], [0, 0.3, 0.5]])
COSTS = np.array([[0, 0], [1.0, 0], [0, 1.0]])  # [action, cost]


class ConstrainedMdpEnv(gym.Env):
    """The observation is `time * STATE_COUNT + state`. The first state is uniform."""

    observation_space = spaces.Discrete((HORIZON + 1) * STATE_COUNT)
    action_space = spaces.Discrete(ACTION_COUNT)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.state = 0, int(self.np_random.integers(STATE_COUNT))
        return self.state, {}

    def step(self, action):
        reward, info = REWARDS[self.state, action], dict(zip(COST_KEYS, COSTS[action], strict=True))
        thresholds = TRANSITIONS[self.state, action, :-1].cumsum()
        self.time, self.state = self.time + 1, int(thresholds.searchsorted(self.np_random.random()))
        return self.time * STATE_COUNT + self.state, reward, self.time == HORIZON, False, info


class CompiledConstrainedMdpEnv(rollick.compiled.Env):
    """`ConstrainedMdpEnv` in JAX."""

    observation_space = ConstrainedMdpEnv.observation_space
    action_space = ConstrainedMdpEnv.action_space

    def reset(self, key):
        obs = jax.random.randint(key, (), 0, STATE_COUNT)
        return obs, obs

    def step(self, state, action, key):
        time, index = divmod(state, STATE_COUNT)
        thresholds = jnp.asarray(TRANSITIONS[..., :-1].cumsum(-1))[index, action]
        obs = (time + 1) * STATE_COUNT + (thresholds < jax.random.uniform(key)).sum()
        info = dict(zip(COST_KEYS, jnp.asarray(COSTS)[action], strict=True))
        return obs, obs, jnp.asarray(REWARDS)[index, action], time + 1 == HORIZON, info


def solve_linear_program(limits):
    """Return the highest expected return, over occupancy measures of [time, state, action]."""
    outflow = np.kron(np.eye(HORIZON * STATE_COUNT), np.ones(ACTION_COUNT))
    inflow = np.kron(np.eye(HORIZON, k=-1), TRANSITIONS.reshape(-1, STATE_COUNT).T)
    costs = np.tile(COSTS.T, HORIZON * STATE_COUNT)
    result = optimize.linprog(
        -np.tile(REWARDS.ravel(), HORIZON),
        A_ub=costs[[COST_KEYS.index(key) for key in limits]],
        b_ub=list(limits.values()),
        A_eq=outflow - inflow,
        b_eq=np.pad(np.full(STATE_COUNT, 1 / STATE_COUNT), (0, (HORIZON - 1) * STATE_COUNT)),
    )
    return -result.fun


def evaluate_with_model(policy):
    """Return the expected return, and the expected costs by key, by dynamic programming.

    They are exact for a deterministic policy. A stochastic one's probabilities are sampled.
    """
    sample_count = 2000 if policy.stochastic else 1
    actions = policy.act(np.arange(HORIZON * STATE_COUNT).repeat(sample_count))
    one_hot_actions = np.eye(ACTION_COUNT)[actions.reshape(HORIZON, STATE_COUNT, sample_count)]
    distribution, total_occupancy = np.full(STATE_COUNT, 1 / STATE_COUNT), 0
    for probabilities in one_hot_actions.mean(2):
        occupancy = distribution[:, None] * probabilities
        distribution = np.einsum("sa,sat->t", occupancy, TRANSITIONS)
        total_occupancy += occupancy
    costs = total_occupancy.sum(0) @ COSTS
    return (total_occupancy * REWARDS).sum(), dict(zip(COST_KEYS, costs, strict=True))
