"""A recurrent policy that samples candidates (Zoph and Le, arXiv 1611.01578)."""

import jax
import numpy as np

from rollick.agents.ppo import A2C
from rollick.backend import move_to_device
from rollick.networks.actor_output import ActorOutput
from rollick.networks.model import compile_method
from rollick.problems.nas.candidate_space import CandidateSpace
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Transition


class Controller:
    """Selects one option per step, and observes its previous selection.

    It learns by policy gradient, with a moving-average baseline (decay 0.95).

    Args:
        space: Determines the episode length and the number of actions.
        batch_size: The number of candidates in each call to `sample_candidates`.
        seed: Seeds the initial weights.
    """

    def __init__(self, space: CandidateSpace, batch_size: int, seed: int):
        choice_count, self.option_count = space.costs.shape
        self.batch_size = batch_size
        self.agent = A2C(
            gamma=1,
            memory=True,
            baseline="average",
            entropy=0.05,
            barrier=0,
            learning_rate=0.005,
            width=32,
            depth=1,
            sequence_steps=choice_count,
        )
        # The observation is a token: 0 at the start, and then one for each (choice, option).
        self.task_spec = TaskSpec(
            continuous_obs_size=0,
            discrete_obs_sizes=(1 + choice_count * self.option_count,),
            is_action_bounded=(),
            discrete_action_sizes=(self.option_count,),
        )
        self.model = self.agent.model((self.task_spec,))
        self.state = self.agent.init(self.model, (), seed)

    def sample_candidates(self, space: CandidateSpace, rng: np.random.Generator) -> np.ndarray:
        """Sample a batch of candidates, and store the rollout for `update_policy`.

        Args:
            space: Supplies the action masks. It must have the shape of the constructor's space.
            rng: Draws the action noise.

        Returns:
            Option indices, [batch_size, choice].
        """
        act = compile_method(self.model, "act")
        weights = move_to_device(self.state.weights.actor_weights)
        candidates = np.zeros((self.batch_size, 0), int)
        obs = np.zeros((self.batch_size, 1), np.float32)
        recurrent_state = np.zeros((self.batch_size, self.model.recurrent_state_size), np.float32)
        steps = []
        for choice_index in range(space.choice_count):
            mask = space.compute_option_mask(candidates)[:, None]
            noise = self.task_spec.draw_action_noise(rng, self.batch_size)
            packed = np.asarray(act(weights, obs, noise, mask, recurrent_state))
            output = ActorOutput.unpack(packed, self.task_spec.action_size)
            # `next_obs` and `next_mask` are placeholders: this baseline never bootstraps from them.
            steps.append(
                Transition(
                    obs=obs,
                    action=output.action,
                    log_prob=output.log_prob,
                    reward=np.zeros_like(output.log_prob),
                    next_obs=obs,
                    terminated=np.full(self.batch_size, choice_index == space.choice_count - 1),
                    truncated=np.zeros(self.batch_size, bool),
                    task_index=np.zeros(self.batch_size, np.int16),
                    mask=mask,
                    next_mask=mask,
                    recurrent_state=recurrent_state,
                )
            )
            candidates = np.c_[candidates, output.env_action.astype(int)]
            obs = 1 + choice_index * self.option_count + output.env_action
            assert output.recurrent_state is not None
            recurrent_state = output.recurrent_state
        self._rollout = jax.tree.map(lambda *fields: np.stack(fields), *steps)
        return candidates

    def update_policy(self, rewards: np.ndarray) -> None:
        """Take one gradient step, given the reward of each last-sampled candidate, [batch_size]."""
        step_rewards = np.zeros_like(self._rollout.reward)
        step_rewards[-1] = rewards
        rollout = self._rollout._replace(reward=step_rewards)
        self.state, _ = self.agent.learn(self.model, self.state, (rollout,))
