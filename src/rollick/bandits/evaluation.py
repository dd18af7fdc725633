"""Off-policy evaluation: whether a target policy would outperform the logging policy."""

import copy
import dataclasses
from typing import Any, Literal, NamedTuple

import numpy as np

from rollick.bandits.curves import Curve, compute_curve, find_first_rows
from rollick.bandits.estimators import Estimate, LoggedSample
from rollick.bandits.learners import Learner, Popular, Random, resolve_learner
from rollick.bandits.log import Log, validate_log
from rollick.bandits.recommender import Recommender, create_untrained
from rollick.bandits.target_policy import CrossFittedRewardModel, apply_target_policy
from rollick.errors import Error, validate_number

MIN_EFFECTIVE_SAMPLE_SIZE = 30
# The mean importance weight may differ from 1 by this much, plus 1.5 times its margin of error.
MEAN_WEIGHT_TOLERANCE = 0.05
ESTIMATOR_TITLES = {"replay": "Replay", "ips": "IPS", "snips": "SNIPS", "dr": "Doubly robust"}

Verdict = Literal["better", "worse", "this log cannot tell"]


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`. Estimates are mean rewards per impression."""

    policy: str  # the name of the target policy
    verdict: Verdict
    reason: str
    rows: int  # the number of rows evaluated
    logged: Estimate  # the value of the logging policy
    replay: Estimate | None  # None unless the logging policy is uniform
    ips: Estimate  # inverse propensity scoring
    snips: Estimate | None  # self-normalized IPS; None if all importance weights are 0
    dr: Estimate  # doubly robust
    gain: Estimate  # `dr` minus `logged`
    mean_weight: float  # the mean importance weight, whose expectation is 1
    baselines: dict[str, Estimate]  # doubly robust estimates, by policy name
    curves: dict[str, Curve] = dataclasses.field(repr=False)
    notes: tuple[str, ...]

    @property
    def effective_n(self) -> float:
        """The effective sample size of the importance weights."""
        return self.ips.effective_n

    def as_dict(self) -> dict[str, Any]:
        """Return the fields of the command's JSON output."""
        estimates = {name: getattr(self, name) for name in ("logged", *ESTIMATOR_TITLES, "gain")}
        return {
            **{name: getattr(self, name) for name in ("policy", "verdict", "reason", "rows")},
            **{name: estimate and estimate.value for name, estimate in estimates.items()},
            "effective_n": self.effective_n,
            "mean_weight": self.mean_weight,
            "estimates": {
                name: estimate and estimate._asdict() for name, estimate in estimates.items()
            },
            "baselines": {name: estimate._asdict() for name, estimate in self.baselines.items()},
            "curves": {name: curve._asdict() for name, curve in self.curves.items()},
            "notes": self.notes,
        }

    def __str__(self) -> str:
        estimates = {"As logged": self.logged}
        estimates |= {title: getattr(self, name) for name, title in ESTIMATOR_TITLES.items()}
        estimates |= {f"Baseline: {name}": estimate for name, estimate in self.baselines.items()}
        coverages = (self.curves[name].catalogue[-1] for name in (self.policy, "as logged"))
        lines = [
            f"Reward per impression of {self.policy}, on {self.rows:,} rows (95% interval):",
            *(
                f"  {title:18} {estimate!s:34} effective n {estimate.effective_n:,.0f}"
                for title, estimate in estimates.items()
                if estimate
            ),
            "Catalogue coverage: {:.0%} for the policy, {:.0%} for the log.".format(*coverages),
            *self.notes,
            f"Verdict: {self.verdict}. {self.reason}",
        ]
        return "\n".join(lines)


class _PolicyComparison(NamedTuple):
    target_name: str
    policies: dict[str, Recommender]  # the baselines, and last the target policy
    is_evaluated: np.ndarray  # [row]


def evaluate(
    log: Log,
    policy: Recommender | Learner | Literal["uniform"] | None = None,
    *,
    k: int | None = None,
    holdout: float = 0.5,
    split: Literal["time", "visit"] | None = None,
    seed: int = 0,
) -> Evaluation:
    """Estimate the value of a policy from logged data, and compare it with the logging policy.

    Args:
        log: Logged data with propensities.
        policy: "uniform"; a `Recommender`, which is evaluated on the visits that it was not trained
            on; or a learner (by default `LinUCB`), which is fitted to all but the held-out visits.
        k: Slate length, for a log that has visits of several rows but no positions.
        holdout: Fraction of the visits on which a learner is evaluated.
        split: Hold out the latest visits ("time", the default if the log has times) or random
            ones ("visit").
        seed: Seed of the split, the cross-fitting folds and posterior sampling.

    Returns:
        The estimates, their confidence intervals and a verdict.

    Raises:
        Error: If the log has no propensities, `policy` was trained on all of it, or an argument is
            invalid.
    """
    validate_log(log)
    validate_number("seed", seed, 0, integer=True)
    all_propensities = log.get_propensities()
    if isinstance(policy, str) and policy == "uniform":
        policy = Random()
    k, notes = _resolve_slate_length(log, k, isinstance(policy, Random)), list(log.notes)
    comparison = _prepare_policies(log, policy, holdout, split, seed, notes)
    rows = log.get_chronological_rows()
    rows = rows[comparison.is_evaluated[rows]]
    sample = LoggedSample(log.rewards[rows], log.visits[rows])
    reward_model = CrossFittedRewardModel(log, seed)
    propensities = all_propensities[rows].astype(np.float32)

    first_rows = find_first_rows(log.items[rows], len(log.catalogue))
    curves = {"as logged": compute_curve(sample.rewards, np.ones_like(propensities), first_rows)}
    baselines = {}
    for name, recommender in comparison.policies.items():
        output = apply_target_policy(recommender, log, rows, k, reward_model, seed)
        weights = output.probabilities / propensities
        baselines[name] = sample.estimate_doubly_robust(
            weights, output.target_predictions, output.logged_predictions
        )
        curves[name] = compute_curve(sample.rewards, weights, output.first_rows)

    # `output` and `weights` now belong to the target policy.
    doubly_robust, logged = baselines.pop(comparison.target_name), sample.estimate_logged_value()
    residuals = sample.rewards - output.logged_predictions
    gain_terms = output.target_predictions + weights * residuals - sample.rewards
    gain = sample.estimate_mean(gain_terms, abs(weights - 1), residuals)
    gain = gain._replace(effective_n=doubly_robust.effective_n)
    if sample.has_few_events(doubly_robust):
        gain = gain._replace(
            low=min(gain.low, doubly_robust.low - logged.value),
            high=max(gain.high, doubly_robust.high - logged.value),
        )
    is_uniform = np.allclose(propensities, propensities[0], rtol=1e-3, atol=0)
    if not is_uniform:
        notes.append("Replay is omitted: it requires a uniform logging policy.")
    snips, mean_weight = sample.estimate_snips(weights), sample.estimate_mean(weights, weights, 0)
    verdict, reason = _decide_verdict(gain, mean_weight)
    return Evaluation(
        policy=comparison.target_name,
        verdict=verdict,
        reason=reason,
        rows=len(rows),
        logged=logged,
        replay=snips if is_uniform else None,
        ips=sample.estimate_ips(weights),
        snips=snips,
        dr=doubly_robust,
        gain=gain,
        mean_weight=mean_weight.value,
        baselines=baselines,
        curves=curves,
        notes=tuple(notes),
    )


def _resolve_slate_length(log: Log, k: int | None, is_target_uniform: bool) -> int:
    if k is not None:
        validate_number("k", k, 1, len(log.catalogue), integer=True)
    if log.slots is None:
        if not (k or is_target_uniform) and log.visit_count < len(log):
            raise Error(
                "The log has visits of several rows and no positions, so they may be slates or "
                "separate recommendations. Set the slate length with -k."
            )
        return k or 1
    slot_count = int(log.slots.max()) + 1
    if k not in (None, slot_count):
        raise Error(f"k={k} does not match the log's {slot_count} positions. Omit k.")
    return slot_count


def _prepare_policies(
    log: Log, policy: Any, holdout: float, split: str | None, seed: int, notes: list[str]
) -> _PolicyComparison:
    policies = {"uniform": create_untrained(log, Random(), seed)}
    if isinstance(policy, Random):
        return _PolicyComparison("uniform", policies, np.ones(len(log), bool))
    if isinstance(policy, Recommender):
        is_evaluated = _exclude_training_visits(log, policy, notes)
        if log.item_features and policy.item_features.size > 1:
            policy = copy.deepcopy(policy)
            policy.import_items(log.catalogue, log.item_features)
        if unknown_count := int((policy.map_catalog(log) < 0).sum()):
            notes.append(f"{unknown_count:,} items are unknown to the model, and never chosen.")
        return _PolicyComparison("the model", policies | {"the model": policy}, is_evaluated)

    target_learner, is_evaluated = resolve_learner(policy), log.select_holdout(holdout, split, seed)
    training_rows = np.flatnonzero(~is_evaluated).astype(np.int32)
    for name, learner in {"popular": Popular(), target_learner.name: target_learner}.items():
        policies[name] = create_untrained(log, learner, seed)
        policies[name].learn_rows(log, training_rows)
    visit_kind = "random" if split == "visit" or log.times is None else "earlier"
    notes.append(f"It was fitted to {len(training_rows):,} other rows, of {visit_kind} visits.")
    return _PolicyComparison(target_learner.name, policies, is_evaluated)


def _exclude_training_visits(log: Log, recommender: Recommender, notes: list[str]) -> np.ndarray:
    """Return a mask of the rows whose visit contains no training row."""
    is_evaluated = np.bincount(log.visits, recommender.find_training_rows(log))[log.visits] == 0
    if not is_evaluated.any():
        raise Error(
            "The model was trained on this log, so the estimate would be biased upward. Pass a "
            "later log, or a learner such as linucb, which is evaluated on held-out visits."
        )
    if excluded_count := len(log) - int(is_evaluated.sum()):
        notes.append(
            f"{excluded_count:,} rows are excluded: the model was trained on their visits."
        )
    return is_evaluated


def _decide_verdict(gain: Estimate, mean_weight: Estimate) -> tuple[Verdict, str]:
    if gain.effective_n < MIN_EFFECTIVE_SAMPLE_SIZE:
        return "this log cannot tell", (
            f"The effective sample size is {gain.effective_n:.0f}, below "
            f"{MIN_EFFECTIVE_SAMPLE_SIZE}: the log rarely contains the policy's choices. Log more "
            "data, or explore more."
        )
    mean, low, high, _ = mean_weight
    margin = high - mean if mean < 1 else mean - low
    if abs(mean - 1) > 1.5 * margin + MEAN_WEIGHT_TOLERANCE:
        return "this log cannot tell", (
            f"The importance weights average {mean:.2f}, and should average 1: the propensities "
            "are wrong, or the log never contains some of the policy's choices. The estimates "
            "above are unreliable."
        )
    summary = f"The gain over the logged rate is {gain}"
    if gain.low > 0 or gain.high < 0:
        return "better" if gain.low > 0 else "worse", f"{summary}."
    return "this log cannot tell", f"{summary}, and its interval includes 0."
