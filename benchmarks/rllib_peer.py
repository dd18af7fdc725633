"""RLlib's PPO on two workers, in a local Ray instance that rollick's own code starts."""

import sys
from pathlib import Path

import numpy as np
from evaluator import TrialEvaluator

sys.path.append(str(Path(__file__).parents[1] / "src"))

# CartPole uses RLlib's tuned example. There is none for LunarLander, which uses the RL Zoo's
# discount factor and entropy coefficient with RLlib's default batch size.
SETTINGS = {
    "CartPole-v1": dict(lr=3e-4, num_epochs=6, vf_loss_coeff=0.01),
    "LunarLander-v3": dict(
        lr=3e-4, num_epochs=4, gamma=0.999, lambda_=0.98, entropy_coeff=0.01, vf_clip_param=1e4,
        use_kl_loss=False, clip_param=0.2, minibatch_size=64, vf_loss_coeff=0.5,
    ),
}  # fmt: skip
MODEL_CONFIGS = {
    "CartPole-v1": dict(fcnet_hiddens=[32], fcnet_activation="linear", vf_share_layers=True),
    "LunarLander-v3": dict(fcnet_hiddens=[64, 64], vf_share_layers=False),
}


def train_agent(env_id: str, seed: int, evaluator: TrialEvaluator) -> None:
    """Train until `evaluator` ends the trial."""
    from rollick.distributed.cluster import connect_to_ray

    connect_to_ray(None)
    import torch
    from ray.rllib.algorithms.ppo import PPOConfig

    torch.set_num_threads(1)  # more threads are slower on a network this small
    config = PPOConfig().environment(env_id).training(**SETTINGS[env_id]).debugging(seed=seed)
    config.env_runners(num_env_runners=2, num_envs_per_env_runner=8, num_cpus_per_env_runner=0)
    algorithm = config.rl_module(model_config=MODEL_CONFIGS[env_id]).build_algo()

    def select_actions(obs, masks):
        batch = {"obs": torch.from_numpy(np.float32(obs))}
        logits = algorithm.get_module().forward_inference(batch)["action_dist_inputs"]
        return logits.argmax(1).numpy()

    while True:
        steps = algorithm.train()["num_env_steps_sampled_lifetime"]
        if evaluator.is_evaluation_due():
            evaluator.evaluate_policy(lambda: select_actions, int(steps))
