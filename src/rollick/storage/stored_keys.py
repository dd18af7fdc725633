"""The key under which each field of a stored record appears in files.

The keys are part of the released file formats, so they never change. Renaming a field changes only
its entry here. A record or field that has no entry cannot be stored.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

Record = TypeVar("Record")


def _define_keys(*fields: str, **key_by_field: str) -> dict[str, str]:
    """Map each of `fields` to itself, and each keyword to its value."""
    return {field: field for field in fields} | key_by_field


STORED_KEYS = {
    # Policy files, and the weights in checkpoints
    "Linear": _define_keys("weight", "bias"),
    "InputLayer": _define_keys(linear="reals", embedding="table"),
    "Network": _define_keys("heads", input_layers="inputs", hidden_layers="torso"),
    "AutoregressiveHead": _define_keys("weight", "bias", "conditioner"),
    "Conditioner": _define_keys("context", "mask_embedding", "action_embedding", "output_weight"),
    "RecurrentCell": _define_keys("gates", "recurrent"),
    "ImageEncoder": _define_keys("patches", "convolution", "dense"),
    "TrunkWeights": _define_keys(
        image_encoders="vision",
        traced_encoder="torso",
        recurrent_inputs="inputs",
        recurrent_cell="cell",
        action_encoder="scorer",
    ),
    "Normalizer": _define_keys("tail_start", mean="centre", std="spread"),
    "Weights": _define_keys("actor", "critics", "obs_scaling", "value_scaling", "trunk"),
    "Trunk": _define_keys(
        image_feature_size="vision_width",
        traced_encoder="torso",
        recurrent_cell="memory",
        recurrent_width="memory_width",
        action_encoder="scorer",
    ),
    "Architecture": _define_keys(
        "depth",
        "actor_width",
        "actor_activation",
        "critic_width",
        "critic_activation",
        "trunk",
        critic_count="critics",
        has_q_critics="action_values",
        is_greedy="greedy",
        is_autoregressive="autoregressive",
    ),
    # Checkpoints
    "State": _define_keys(
        "weights",
        "learner",
        "replay",
        "seed",
        "hyperparameters",  # None when a state is saved
        "lagrangians",
        "reward_scaling",
        "off_policy_statistics",
        obs_statistics="obs_moments",
        reward_statistics="reward_moments",
        termination_counts="terminations",
        iteration_count="rounds",
        goal_functions="goal_rules",
        pretrained_obs_statistics="inherited",
    ),
    "RunningMeanVariance": _define_keys("mean", "variance", sample_count="seen"),
    "OffPolicyStatistics": _define_keys("rewards", "myopia", "offset_value"),
    "RobustRewardStatistics": _define_keys(
        "rollout_count", "median_sum", "nonzero_counts", "log_size_sums"
    ),
    "MyopiaDetector": _define_keys(
        "episode_totals", "window_totals", "window_episode_count", "baseline_totals", "is_myopic"
    ),
    "Lagrangian": _define_keys(
        "limits",
        "multipliers",
        "integral",
        "violation",
        "deviation",
        "recent_step_count",
        "cost_statistics",
    ),
    "EpisodeAverage": _define_keys("weight", "mean"),
    "RewardScaling": _define_keys("advantage_peak", "simultaneous_termination_count"),
    "AdamState": _define_keys(step_count="count", first_moment="mu", second_moment="nu"),
    "ObservationStatistics": _define_keys(
        "mean",
        "variance",
        "mean_deviation",
        "mean_z_score",
        "episodes_per_env",
        "zero_fraction",
        sample_count="seen",
    ),
    "ActorCriticState": _define_keys(
        "log_temperature",
        "target_actor",
        target_critics="targets",
        critic_optimizer_state="critic_adam",
        actor_optimizer_state="actor_adam",
    ),
    "QLearningState": _define_keys(target_networks="target", optimizer_state="adam"),
    "HostReplayBuffer": _define_keys(
        "ring",
        "frames",
        "priorities",
        first_valid_row="first_whole",
        state_counts="counts",
        best_transition_id="best",
        max_goal_rewards="goal_records",
    ),
    "DeviceReplayBuffer": _define_keys("ring"),
    "RingBuffer": _define_keys(rows="steps", total_row_count="written"),
    "Priorities": _define_keys(
        td_errors="errors", initial_priority="newcomer", pending_updates="waiting"
    ),
    "StoredTransition": _define_keys(
        "obs",
        "action",
        "reward",
        "next_obs",
        "terminated",
        "truncated",
        "mask",
        "next_mask",
        "goal_reward",
        "costs",
        is_exploratory="log_prob",
        task_index="task",
        frame_ids="frames",
        min_frame_ids="floors",
        state_hash="cell",
        episode_step="age",
        goal_terminated="goal_ending",
    ),
    "Transition": _define_keys(
        "obs",
        "action",
        "log_prob",
        "reward",
        "next_obs",
        "terminated",
        "truncated",
        "mask",
        "next_mask",
        "is_exploratory",
        "costs",
        "episode_costs",
        "is_episode_end",
        "is_deterministic",
        task_index="task",
        recurrent_state="memory",
    ),
    "EnvBatchState": _define_keys(
        "obs",
        "episode_costs",
        "stagger_steps",
        "attributes",
        env_state="state",
        recurrent_state="memory",
        episode_seed="seed",
        episode_step="age",
        episode_return="total",
    ),
    "EpisodeStatistics": _define_keys(
        "recent_metrics",
        step_count="steps",
        episode_count="episodes",
        max_episode_length="longest_episode",
        recent_returns="recent",
        logged_episodes="log",
        log_stride="stride",
    ),
    "PlateauDetector": _define_keys(
        reference_score="landmark",
        reference_step_count="landmark_steps",
        evaluations_since_reference="evaluations_since",
        min_return="lowest",
    ),
    "SelectionState": _define_keys(
        "plateau",
        "violation_plateau",
        "last_check_step",
        "min_check_interval",
        "probed_episode_length",
        "failed_probe_length",
        max_episode_steps="cap",
        top_candidates="shortlist",
        latest_score="latest",
        seed_stream_index="series",
        last_evaluation_step="last_steps",
        evaluation_interval="gap",
        mean_episode_length="episode_length",
        confirmed_target="met",
        history_episode_count="history_episodes",
    ),
    "TrainingHistory": _define_keys(
        "losses", "recorded_metrics", evaluations="history", resume_warnings="breaks"
    ),
    # run.json, record.json and seeds.json
    "TaskConfig": _define_keys("env_id", name="env", env_count="copies", features="parts"),
    "StoredRunConfig": _define_keys(
        "env_id",
        "agent",
        "settings",
        "seed",
        "tensorboard",
        "versions",
        "effort",
        "objective",
        "env_kwargs",
        "eval_envs",
        "eval_env_kwargs",
        "automatic_settings",
        "automatic_options",
        "mlflow_run_id",
        run_name="name",
        name="env",
        env_count="copies",
        stop_conditions="limits",
        features="parts",
        additional_tasks="others",
        pretrained="start",
    ),
    "StopConditions": _define_keys("steps", "seconds", "target", "patience"),
    "RunSummary": _define_keys(
        "steps",
        "seconds",
        "reason",
        "target",
        "score",
        "notes",
        "time_spent",
        "history",
        "losses",
        "episodes",
        "objective",
    ),
    "MultiSeedRecord": _define_keys(
        "first_seed",
        "floor",
        "scores",
        "summary",
        seed_count="seeds",
        retry_count="retries",
        discarded_seeds="discarded",
    ),
    # Players and self-play checkpoints
    "NetworkLayout": _define_keys("width", "depth", plane_count="planes", board_shape="board"),
    "Convolution": _define_keys("kernel", "bias"),
    "PolicyValueNetwork": _define_keys(
        convolutions="tower",
        cell_projection="cells",
        board_projection="summary",
        policy_head="policy",
        value_head="value",
    ),
    "LearnerState": _define_keys(
        "weights", averaged_weights="averaged", optimizer_state="optimiser"
    ),
    "GameBatchState": _define_keys("states", move_counts="made"),
    "TrainingExamples": _define_keys("state", "policy", "value"),
    # Dispatchers
    "Machines": _define_keys("buses", "inertia", "reactance", "damping"),
    "ActionTransform": _define_keys("offset", scale="reach"),
    # Interviewers
    "AnswerDiscretizer": _define_keys(bin_edges="cuts"),
    "NaiveBayesMixture": _define_keys(
        "prior", discretizer="answers", component_classes="kinds", answer_probabilities="chances"
    ),
    "DecisionTree": _define_keys(
        "first_child", question_index="question", threshold="cut", class_probabilities="chances"
    ),
}

# The suffixes of arrays that earlier formats lack. They are restored as None, which selects the
# observation scaling that those files were trained with.
OPTIONAL_ARRAY_KEYS = (
    ".tail_start",
    ".mean_deviation",
    ".mean_z_score",
    ".episodes_per_env",
    ".zero_fraction",
)

# The arrays under these keys are absent from the checkpoints of earlier versions.
DEFAULTED_KEYS = frozenset({"conditioner", "reward_scaling", "off_policy_statistics"})


def has_default(array_key: str) -> bool:
    """Return whether earlier checkpoints lack this array, which then keeps its initial value."""
    return not DEFAULTED_KEYS.isdisjoint(array_key.split("."))


def is_stored_record(value: Any) -> bool:
    """Return whether `value` is a named tuple of rollick. Other libraries keep their own names."""
    return hasattr(value, "_fields") and type(value).__module__.startswith("rollick.")


def get_stored_key(record_type: type, field: str) -> str:
    """Return the key that stores `field` of `record_type`."""
    return STORED_KEYS[record_type.__name__][field]


def to_stored_fields(record: Any) -> dict[str, Any]:
    """Return the fields of a named tuple by their stored keys, in the order of its fields."""
    return {get_stored_key(type(record), field): value for field, value in record._asdict().items()}


def from_stored_fields(record_type: type[Record], stored: Mapping[str, Any]) -> Record:
    """Invert `to_stored_fields`, ignoring other keys.

    Raises:
        KeyError: If `stored` lacks the key of a field.
    """
    keys = STORED_KEYS[record_type.__name__]
    return record_type(**{field: stored[key] for field, key in keys.items()})
