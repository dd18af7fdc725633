"""Inferring from a metric's name whether it is minimized or maximized."""

import re
from collections.abc import Callable
from typing import Any

from rollick.errors import Error

LOWER_IS_BETTER = {
    "loss", "losses", "logloss", "error", "errors", "err", "mse", "rmse", "rmsle", "mae", "mape",
    "smape", "nll", "crossentropy", "xent", "perplexity", "ppl", "bpc", "wer", "cer", "fid",
    "brier", "regret", "cost", "costs", "penalty", "latency", "time", "runtime", "duration",
    "seconds", "flops", "macs", "params", "parameters", "memory", "energy",
}  # fmt: skip
HIGHER_IS_BETTER = {
    "acc", "accuracy", "auc", "auroc", "auprc", "f1", "r2", "precision", "recall", "map", "iou",
    "miou", "dice", "ndcg", "mrr", "bleu", "rouge", "psnr", "ssim", "reward", "return", "profit",
    "fitness", "throughput",
}  # fmt: skip
# Words that qualify a metric without changing its direction. Any other word might reverse it, as
# in `neg_log_loss` or `accuracy_drop`.
QUALIFIERS = {
    "train", "training", "val", "valid", "validation", "test", "eval", "dev", "cv", "mean", "avg",
    "average", "median", "final", "best", "last", "total", "top", "macro", "micro", "weighted",
    "balanced", "roc", "log", "root", "squared", "absolute", "rate", "inference", "s", "ms",
    "percent", "pct", "score", "scores",
}  # fmt: skip
DIRECTION_HINT = "Pass --minimise or --maximise (in Python, minimise=True or minimise=False)."


def is_metric_minimized(metric: str) -> bool:
    """Infer the direction of a table's metric from its name.

    Args:
        metric: A name such as `val_loss`, `Top-1 accuracy (%)` or `score`.

    Returns:
        Whether lower values are better.

    Raises:
        Error: Unless every word of the name is known, and they imply one direction.
    """
    words = _split_words(metric)
    metric_words = words - QUALIFIERS
    if metric_words and metric_words <= LOWER_IS_BETTER:
        return True
    if metric_words <= HIGHER_IS_BETTER and (metric_words or words & {"score", "scores"}):
        return False
    raise Error(f"Cannot infer whether a lower or a higher {metric!r} is better. {DIRECTION_HINT}")


def validate_maximized_objective(objective: Callable[..., Any]) -> None:
    """Check that maximizing, the default for a function, does not contradict its name.

    The name cannot settle the direction, since a function named `loss` may return the negated loss.

    Raises:
        Error: If the name of `objective` contains a word of `LOWER_IS_BETTER`.
    """
    function = getattr(objective, "func", objective)  # unwraps `functools.partial`
    name = getattr(function, "__name__", type(function).__name__)
    # In a name such as `evaluate_params`, the word refers to the function's argument.
    if _split_words(name) & (LOWER_IS_BETTER - {"params", "parameters"}):
        raise Error(
            f"The objective function is named {name}, which suggests that lower is better, but no "
            f"direction was given. {DIRECTION_HINT}"
        )


def _split_words(name: str) -> set[str]:
    """Split at punctuation and camel case, and drop numbers other than those of F1 and R2."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).casefold()
    words = re.findall(r"[fr][12](?!\d)|cross.?entropy|[^\W\d_]+", spaced)
    return {re.sub(r"[\W_]", "", word) for word in words}
