"""Runs the contextual bandits of each library, and Open Bandit Pipeline's estimators.

Usage: `bandit_peers.py LIBRARY ALGORITHM ARRAYS.npz SEED_COUNT`, or `bandit_peers.py LOG.npz` for
the estimators. It prints JSON.
"""

import json
import sys
import time
from collections.abc import Callable

import numpy as np

VW_FLAGS_BY_ALGORITHM = {
    "epsilon": "--epsilon 0.05",
    "greedy": "--epsilon 0",
    "bag": "--bag 4 --greedify",
    "cover": "--cover 4 --psi 0.1 --nounif",
    "squarecb": "--squarecb",
    "regcb": "--regcbopt",
}
MABWISER_ALGORITHMS = "LinUCB", "LinTS", "LinGreedy"

# Takes a context and the reward of every item. Selects an item, updates, and returns its reward.
StepFunction = Callable[[np.ndarray, np.ndarray], float]


def create_vw_step(algorithm: str, item_count: int, seed: int, use_adf: bool) -> StepFunction:
    """With `use_adf`, items have action-dependent features. Otherwise they are a fixed set."""
    import vowpalwabbit

    mode = "--cb_explore_adf -q ua" if use_adf else f"--cb_explore {item_count}"
    flags = VW_FLAGS_BY_ALGORITHM[algorithm]
    model = vowpalwabbit.Workspace(f"{mode} {flags} --quiet -b 20 --random_seed {seed}")
    rng, actions = np.random.default_rng(seed), [f"|a {item}" for item in range(item_count)]

    def run_step(context, rewards):
        features = " ".join(f"f{i}:{x:.5g}" for i, x in enumerate(context.tolist()) if x)
        example = [f"shared |u {features}", *actions] if use_adf else f"|u {features}"
        probabilities = model.predict(example)
        cumulative = np.cumsum(probabilities)
        item = int(cumulative.searchsorted(rng.random() * cumulative[-1]))
        label = f"{item + 1}:{-rewards[item]}:{probabilities[item]} "
        if use_adf:
            example[item + 1] = label + example[item + 1]
        else:
            example = label + example
        model.learn(example)
        return rewards[item]

    return run_step


def create_mabwiser_step(algorithm: str, item_count: int, seed: int) -> StepFunction:
    from mabwiser.mab import MAB, LearningPolicy

    model = MAB(list(range(item_count)), getattr(LearningPolicy, algorithm)(), seed=seed)
    is_fitted = False

    def run_step(context, rewards):
        nonlocal is_fitted
        context = np.r_[1, context][None]  # MABWiser fits no intercept
        item = model.predict(context) if is_fitted else 0
        model.partial_fit([item], [rewards[item]], context)
        is_fitted = True
        return rewards[item]

    return run_step


def create_rollick_step(
    algorithm: str, item_count: int, seed: int, context_size: int
) -> StepFunction:
    from rollick import bandits
    from rollick.bandits.learners import LEARNERS

    model = bandits.Recommender(item_count, LEARNERS[algorithm](), context=context_size, seed=seed)

    def run_step(context, rewards):
        (item,) = model.recommend(context).items
        model.update(context, {item: rewards[item]})
        return rewards[item]

    return run_step


def run_bandit(library: str, algorithm: str, path: str, seed_count: int) -> dict:
    """Return the regret and decisions per second of one shuffled pass for each seed."""
    with np.load(path) as arrays:
        contexts, rewards = arrays["contexts"], arrays["rewards"]
    item_count = rewards.shape[1]
    regrets, rates = [], []
    for seed in range(seed_count):
        if library == "rollick":
            run_step = create_rollick_step(algorithm, item_count, seed, contexts.shape[1])
        elif library == "mabwiser":
            run_step = create_mabwiser_step(algorithm, item_count, seed)
        else:
            run_step = create_vw_step(algorithm, item_count, seed, use_adf=library == "vw")
        order = np.random.default_rng(seed).permutation(len(contexts))
        start_time = time.monotonic()
        total_reward = sum(run_step(contexts[row], rewards[row]) for row in order)
        rates.append(round(len(contexts) / (time.monotonic() - start_time)))
        regrets.append(float(rewards.max(1).sum() - total_reward))
    return dict(regrets=regrets, rates=rates)


def estimate_with_obp(path: str) -> dict:
    """Return Open Bandit Pipeline's estimates. The file holds the estimators' arguments."""
    from obp import ope

    with np.load(path) as arrays:
        arguments = dict(arrays)
    estimators = dict(
        ips=ope.InverseProbabilityWeighting(),
        snips=ope.SelfNormalizedInverseProbabilityWeighting(),
        dr=ope.DoublyRobust(),
    )
    return {
        name: float(estimator.estimate_policy_value(**arguments))
        for name, estimator in estimators.items()
    }


def main() -> None:
    if len(sys.argv) == 2:
        result = estimate_with_obp(sys.argv[1])
    else:
        library, algorithm, path, seed_count = sys.argv[1:]
        result = run_bandit(library, algorithm, path, int(seed_count))
    print(json.dumps(result))


if __name__ == "__main__":
    main()
