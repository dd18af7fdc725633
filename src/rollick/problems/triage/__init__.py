"""Active feature acquisition: which question to ask next, to classify a case within a budget."""

from rollick.problems.triage.interviewer import Interviewer, Predictions, Verdict, load
from rollick.problems.triage.plots import plot_accuracies
from rollick.problems.triage.training import Trained, train

__all__ = ["Interviewer", "Predictions", "Trained", "Verdict", "load", "plot_accuracies", "train"]
