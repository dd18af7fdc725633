"""A shop that orders one product, with lead times, and the classical rule for it.

python examples/inventory.py runs/shop   # a trained policy against the rule, on the same demand
python examples/inventory.py             # tunes the rule again
"""

import itertools
import sys

import gymnasium as gym
import numpy as np
from gymnasium import spaces

DEMAND = 4, 4, 5, 6, 9, 11, 3  # the mean, from Monday to Sunday
PRICE, COST, HOLDING, DELIVERY = 5, 3, 0.1, 10  # for a unit, a unit, a unit's night, an order
CASE_SIZE, MAX_CASES, CAPACITY = 6, 8, 72  # units in a case, cases in a van, units in the shop
LEAD_DAYS, DAYS, SUNDAY = (2, 3, 4), 91, 6


class Inventory(gym.Env):
    """Each morning, order some cases. Customers who find the shelf empty go elsewhere."""

    observation_space = spaces.Dict(
        stock=spaces.Box(0, CAPACITY, (1,)),
        arriving=spaces.Box(0, CAPACITY, (max(LEAD_DAYS) - 1,)),  # in 1, 2 and 3 days
        weekday=spaces.Discrete(7),
    )
    action_space = spaces.Discrete(MAX_CASES + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.stock, self.arriving = 0, 30, [0] * max(LEAD_DAYS)
        # Drawn ahead, so that a seed gives every policy the same customers and delays.
        self.demand = self.np_random.poisson(np.resize(DEMAND, DAYS)).tolist()
        self.lead_times = self.np_random.choice(LEAD_DAYS, DAYS).tolist()
        return self.get_observation(), {}

    def action_masks(self):
        """The supplier is shut on Sundays, and all that is ordered must fit in the shop."""
        free_capacity = 0 if self.day % 7 == SUNDAY else CAPACITY - self.stock - sum(self.arriving)
        return CASE_SIZE * np.arange(MAX_CASES + 1) <= free_capacity

    def step(self, action):
        self.arriving[self.lead_times[self.day] - 1] += CASE_SIZE * int(action)
        sold = min(self.stock, self.demand[self.day])
        self.stock -= sold
        # A unit's cost is charged as it sells, so what is left on the last day is no loss.
        profit = (PRICE - COST) * sold - HOLDING * self.stock - DELIVERY * bool(action)
        self.stock += self.arriving.pop(0)
        self.arriving.append(0)
        self.day += 1
        return self.get_observation(), profit, False, self.day == DAYS, {}  # only truncated

    def get_observation(self):
        return {
            "stock": np.float32([self.stock]),
            "arriving": np.float32(self.arriving[:-1]),
            "weekday": self.day % 7,
        }


# (s, S) for each day from Monday to Saturday, as `tune_levels` finds them.
CONSTANT_LEVELS = [(27, 60)] * 6
WEEKDAY_LEVELS = [(23, 57), (39, 54), (33, 60), (27, 60), (15, 60), (19, 60)]


def create_reorder_policy(levels):
    """When the stock and what is on its way come to s or less, order up to S."""

    def act(obs, mask):
        s, up_to = levels[obs["weekday"] % SUNDAY]  # on Sunday the mask decides
        position = float(obs["stock"][0]) + sum(obs["arriving"].tolist())
        cases = round((up_to - position) / CASE_SIZE) if position <= s else 0
        return min(cases, np.count_nonzero(mask) - 1)

    return act


def simulate_profits(act, seeds):
    env, totals = Inventory(), np.zeros(len(seeds))
    for i, seed in enumerate(seeds):
        obs, _ = env.reset(seed=seed)
        for _ in range(DAYS):
            obs, profit, *_ = env.step(act(obs, env.action_masks()))
            totals[i] += profit
    return totals


def tune_levels(seeds=range(10_000, 10_100)):
    """The best single pair on a grid, and from there one weekday at a time while that improves."""

    def compute_mean_profit(levels):
        return simulate_profits(create_reorder_policy(levels), seeds).mean()

    grid = itertools.product(range(15, 40, 3), range(45, CAPACITY + 1, 3))
    constant_levels = levels = max(([pair] * 6 for pair in grid), key=compute_mean_profit)
    offsets = [(0, 0), (-6, 0), (-2, 0), (2, 0), (6, 0), (0, -3), (0, 3)]
    while True:
        previous_levels = levels
        for day, (s, up_to) in enumerate(previous_levels):
            neighbors = (
                [*levels[:day], (s + a, up_to + b), *levels[day + 1 :]] for a, b in offsets
            )
            levels = max(neighbors, key=compute_mean_profit)
        if levels == previous_levels:
            return constant_levels, levels


def compare_with_baselines(policy, seeds=range(500)):
    """Return the policy's mean gain over each rule."""
    policy_profits, gains = simulate_profits(policy.act, seeds), []
    print(f"The policy: {policy_profits.mean():.1f}")
    for name, levels in ("One (s, S)", CONSTANT_LEVELS), ("(s, S) by weekday", WEEKDAY_LEVELS):
        baseline_profits = simulate_profits(create_reorder_policy(levels), seeds)
        gains.append(np.mean(policy_profits - baseline_profits))
        standard_error = np.std(policy_profits - baseline_profits) / len(seeds) ** 0.5
        print(
            f"{name}: {baseline_profits.mean():.1f}. "
            f"The policy gains {gains[-1]:.1f} (standard error {standard_error:.1f})"
        )
    return gains


if __name__ == "__main__":
    if sys.argv[1:]:
        import rollick

        compare_with_baselines(rollick.load(sys.argv[1]))
    else:
        print(*tune_levels(), sep="\n")
