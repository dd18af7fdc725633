"""What policy selection remembers between evaluations, and its form in a checkpoint."""

from typing import Any, NamedTuple

from rollick.errors import validate_number
from rollick.evaluation import budget
from rollick.evaluation.plateau import PlateauDetector
from rollick.evaluation.score import Score
from rollick.policy import Policy
from rollick.storage import tensor_file
from rollick.storage.policy_file import PolicyData
from rollick.storage.stored_keys import from_stored_fields, get_stored_key, to_stored_fields
from rollick.storage.tensor_file import Arrays, Header

COMPARISON_SEED_STREAM = 1


class Candidate(NamedTuple):
    policy: Policy
    score: Score
    step_count: int  # of training, when the policy was evaluated


class SelectionState(NamedTuple):
    """The immutable state of a `PolicySelector`."""

    max_episode_steps: int
    top_candidates: tuple[Candidate, ...] = ()  # the best first
    latest_score: Score | None = None
    plateau: PlateauDetector = PlateauDetector()  # of the values of feasible policies
    seed_stream_index: int = COMPARISON_SEED_STREAM  # the latest one used
    last_evaluation_step: int = 0
    evaluation_interval: float = budget.MIN_INTERVAL_STEPS
    mean_episode_length: float = 0  # in the latest evaluation
    confirmed_target: float | None = None  # which the top candidate reached on held-out episodes
    history_episode_count: int = 0  # the comparison episodes behind every row of the history
    violation_plateau: PlateauDetector = PlateauDetector()  # since the latest feasible policy
    last_check_step: int = 0  # of the target
    min_check_interval: float = 0
    probed_episode_length: int = 0  # of the longest probe that ended
    failed_probe_length: int = 0

    def save_state(self) -> tuple[Header, Arrays]:
        """Return what `load_state` takes."""
        serialized: dict[str, Any] = {
            "top_candidates": [
                {"score": candidate.score.as_dict(), "steps": candidate.step_count}
                for candidate in self.top_candidates
            ],
            "latest_score": self.latest_score and self.latest_score.as_dict(),
            "confirmed_target": self.confirmed_target and float(self.confirmed_target),
            "plateau": self.plateau.save_state(),
            "violation_plateau": self.violation_plateau.save_state(),
        }
        weights = [candidate.policy.data.weights for candidate in self.top_candidates]
        fields = to_stored_fields(self._replace(**serialized))
        header = {"history_episodes": fields.pop("history_episodes"), "standing": fields}
        return header, tensor_file.flatten_tree(weights, "shortlist.")

    def load_state(self, header: Header, arrays: Arrays, template: PolicyData) -> "SelectionState":
        """Invert `save_state`. `self` supplies the fields that earlier formats lack.

        `template` is any policy of this task.
        """
        defaults, _ = self.save_state()
        fields = defaults["standing"] | header["standing"]
        fields["history_episodes"] = header.get("history_episodes", 0)
        stored: Any = from_stored_fields(SelectionState, fields)
        validate_number(
            "history_episodes", stored.history_episode_count, 0, budget.MAX_EPISODES, integer=True
        )
        for name in "last_check_step", "probed_episode_length", "failed_probe_length":
            key = get_stored_key(SelectionState, name)
            validate_number(key, fields[key], 0, integer=True)
        validate_number("min_check_interval", stored.min_check_interval, 0)
        candidates = []
        for index, entry in enumerate(stored.top_candidates):
            score = Score.from_dict(entry["score"])
            weights = tensor_file.restore_tree(template.weights, arrays, f"shortlist.{index}.")
            policy = Policy(template._replace(weights=weights, stochastic=score.stochastic))
            candidates.append(Candidate(policy, score, int(entry["steps"])))
        return stored._replace(
            top_candidates=tuple(candidates),
            latest_score=stored.latest_score and Score.from_dict(stored.latest_score),
            plateau=PlateauDetector.from_state(stored.plateau),
            violation_plateau=PlateauDetector.from_state(stored.violation_plateau),
        )
