"""One timed run of one library, in a new process. Prints its result as JSON."""

import contextlib
import json
import resource
import sys
from typing import Any

from environments import get_env_source
from evaluator import ActionFunction, TrialEvaluator, TrialFinished


def train_rollick(
    algorithm: str, env: Any, seed: int, evaluator: TrialEvaluator, **options: Any
) -> None:
    """Train an agent class by name, "memory" (recurrent PPO) or "defaults" (rollick's choice)."""
    import rollick

    def on_progress(progress: rollick.Progress) -> None:
        def create_action_function() -> ActionFunction:
            progress.policy.reset()
            return progress.policy.act

        if evaluator.is_evaluation_due():
            evaluator.evaluate_policy(create_action_function, progress.steps)

    agent = None
    if algorithm != "defaults":
        agent = rollick.PPO(memory=True) if algorithm == "memory" else getattr(rollick, algorithm)()

    # An explicit step budget disables rollick's own stopping at the reward threshold.
    rollick.train(env, agent, steps=10**9, seed=seed, on_progress=on_progress, **options)


def main(library: str, algorithm: str, env_id: str, seed: int, **evaluator_options: Any) -> None:
    evaluator = TrialEvaluator(env_id, **evaluator_options)
    with contextlib.suppress(TrialFinished):
        if library == "rollick-compiled":
            train_rollick(algorithm, f"compiled/{env_id.partition('-')[0]}", seed, evaluator)
        elif library == "rollick-gymnax":
            train_rollick(algorithm, f"gymnax/{env_id}", seed, evaluator)
        elif library == "rollick-workers":
            train_rollick(algorithm, env_id, seed, evaluator, workers=2)
        elif library == "rllib":
            import rllib_peer

            rllib_peer.train_agent(env_id, seed, evaluator)
        elif library.startswith("rollick"):
            train_rollick(algorithm, get_env_source(env_id), seed, evaluator)
        elif library == "rejax":
            import rejax_peer

            rejax_peer.train_agent(algorithm, env_id, seed, evaluator)
        else:
            import peers

            peers.train_agent(library, algorithm, env_id, seed, evaluator)
    peak_kilobytes = sum(
        resource.getrusage(scope).ru_maxrss
        for scope in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    seconds, steps, _ = evaluator.curve[-1]
    result = dict(
        reached=evaluator.has_reached_target,
        seconds=seconds,
        steps=steps,
        peak_mb=peak_kilobytes // 1024,
        curve=evaluator.curve,
    )
    print(json.dumps(result))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
