"""The record that passes from collectors to agents."""

from typing import Any, NamedTuple

Array = Any  # NumPy on the host, JAX inside compiled code


class Transition(NamedTuple):
    """Transitions of one task. In a rollout, every field has the leading axes [time, env].

    Along the time axis, each transition follows the previous one unless that one is terminated or
    truncated. Collectors handle resets and time limits, so that no other code has to.
    """

    obs: Array
    action: Array
    log_prob: Array  # of `action` under the behavior policy; not a probability for DQN and FQI
    reward: Array
    next_obs: Array  # the true successor, never the first observation of the next episode
    terminated: Array  # `next_obs` is terminal: its value is zero
    truncated: Array  # the sequence ends here, but `next_obs` has a value to bootstrap from
    task_index: Array  # into the run's tasks
    mask: Array | None = None  # the legal actions at `obs`; None if all are legal
    next_mask: Array | None = None
    recurrent_state: Array | None = None  # of the actor, before it processed `obs`
    is_exploratory: Array | None = None  # `action` is not the greedy one; for greedy models only
    # With constraints only. `truncated` is also set where a sequence is cut in mid-episode.
    costs: Array | None = None  # [..., cost], in the order of the constraints
    episode_costs: Array | None = None  # the sum over the episode, up to and including this step
    is_episode_end: Array | None = None  # the environment itself ended the episode
    is_deterministic: Array | None = None  # `action` was chosen without exploration noise
