"""Designing and training a network for a table or images, within a time limit."""

import dataclasses
import json
import math
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rollick.errors import validate_choice, validate_number
from rollick.files import to_path, validate_output, validate_output_suffix, write_atomically
from rollick.problems.nas.candidate_space import OptionIndices
from rollick.problems.nas.candidate_training import LEARNING_RATE, CandidateTrainer
from rollick.problems.nas.dataset import read_dataset
from rollick.problems.nas.network_space import NetworkSearchSpace
from rollick.problems.nas.random_search import run_random_search
from rollick.problems.nas.supernet import Supernet
from rollick.problems.nas.trial_log import (
    MAX_TRIALS,
    TRIALS_FILE,
    compute_fingerprint,
    open_trial_log,
)
from rollick.problems.nas.weight_sharing import SUPERNET_FILE, WeightSharingSearch
from rollick.types import Array

NETWORK_FILE = "network.onnx"
DEFAULT_SECONDS = 300
TRAINING_EPOCHS = 60
# Fractions of the time limit. Retraining the best candidate gets the remainder.
LINEAR_TIME_FRACTION, SEARCH_TIME_FRACTION, EXPORT_TIME_FRACTION = 0.02, 0.3, 0.03


@dataclasses.dataclass(frozen=True)
class Network:
    """The result of `design`: a trained network in ONNX format, and its test score."""

    score: float  # on the test set
    measure: str  # the metric: "accuracy" or "r2"
    choices: dict[str, Any]  # the block in each slot; empty if the linear model validated better
    parameters: int  # the number of weights and biases
    baselines: dict[str, float]  # test scores of the other models, by name
    scores: list[float] = dataclasses.field(repr=False)  # the validation score of each trial
    test_rows: np.ndarray = dataclasses.field(repr=False)  # the row indices of the test set
    notes: tuple[str, ...]  # how the data was interpreted
    onnx: bytes = dataclasses.field(repr=False)  # the serialized model

    def save(self, path: str | os.PathLike[str], *, replace: bool = False) -> None:
        """Write the ONNX model.

        Args:
            path: An .onnx file.
            replace: Whether to replace an existing file that is not one of rollick's ONNX models.

        Raises:
            Error: If `path` has another suffix, or cannot be written.
        """
        path = validate_output_suffix(path, ".onnx")
        validate_output(path, replace=replace, is_regenerated=_is_exported_model)
        write_atomically(path, self.onnx)


def design(
    data: Any,
    label: Any = None,
    *,
    seconds: float = DEFAULT_SECONDS,
    trials: int | None = None,
    max_parameters: int | None = None,
    classes: bool | None = None,
    ignore: Sequence[str] = (),
    method: str = "controller",
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    on_trial: Callable[[], object] = lambda: None,
    on_check: Callable[[], object] = lambda: None,
    replace: bool = False,
) -> Network:
    """Search for an architecture, retrain it, and export it to ONNX.

    Args:
        data: A table, an array, a mapping of named arrays, or an .npz, .npy or IDX file.
        label: For a table, the column to predict. For an array, the labels or their file.
        seconds: The time limit for searching and retraining together.
        trials: The maximum number of candidates to evaluate, including those before a resume.
        max_parameters: The limit on the network's size.
        classes: True for classification, False for regression, or None to infer it from the labels.
        ignore: Columns of a table to exclude.
        method: "controller" (weight sharing) or "random" (each candidate from scratch).
        seed: Seeds the split, the weights and the search.
        out: The output directory, for the trial log, the checkpoint and `network.onnx`.
        resume: Whether to continue the search in `out`.
        on_trial: Called after each trial.
        on_check: Called after each validation during retraining.
        replace: Whether to replace a network in `out` that no search there wrote.

    Returns:
        The network, or a linear model if that did better on the validation set.

    Raises:
        Error: If an argument or the data is invalid, or no network fits `max_parameters`.
    """
    start_time = time.monotonic()
    import rollick.deploy.export  # noqa: F401  (fails before the search if the extra is missing)

    validate_number("seconds", seconds, 1)
    validate_number("seed", seed, 0, 2**63 - 1, integer=True)
    validate_choice("method", method, "controller", "random")
    if trials is not None:
        validate_number("trials", trials, 1, MAX_TRIALS, integer=True)
    if max_parameters is not None:
        validate_number("max_parameters", max_parameters, 1, 10**12, integer=True)
    if out is not None:
        _validate_output_directory(to_path(out), replace, inputs=[data, label])
    dataset = read_dataset(data, label, ignore, classes)
    trainer = CandidateTrainer(dataset, np.random.default_rng(seed))
    input_shape, output_count = trainer.input_shape, trainer.output_count
    space = NetworkSearchSpace.from_shapes(input_shape, output_count, max_parameters)
    candidate_space = space.create_candidate_space()
    settings = {
        "data": compute_fingerprint(*map(np.ascontiguousarray, (dataset.inputs, dataset.labels))),
        "seed": seed,
        "method": method,
        "max_parameters": max_parameters,
    }

    def compute_test_score(model: Supernet, path: OptionIndices) -> float:
        return trainer.evaluate_candidate(model, path, trainer.split.test).score

    with open_trial_log(out, resume, candidate_space, sign=1, **settings) as log:
        if log.directory and replace and not resume:  # or the search would start from it
            (log.directory / SUPERNET_FILE).unlink(missing_ok=True)
        linear = Supernet(NetworkSearchSpace.create_linear(input_shape, output_count), trainer.rng)
        linear_metrics = trainer.fit_candidate(
            linear,
            candidate=(),
            epochs=TRAINING_EPOCHS,
            seconds=LINEAR_TIME_FRACTION * seconds,
            learning_rate=3 * LEARNING_RATE / input_shape[0] ** 0.5,
        )

        search_seconds = SEARCH_TIME_FRACTION * seconds
        if method == "random":
            supernet, candidate = run_random_search(
                trainer, space, log, search_seconds, trials, on_trial
            )
        else:
            search = WeightSharingSearch(trainer, space, log, seed)
            start_time -= min(search.elapsed_seconds, search_seconds)  # time before a resume
            supernet = search.supernet
            candidate = search.find_best_candidate(search_seconds, trials, on_trial)

        remaining_seconds = start_time + (1 - EXPORT_TIME_FRACTION) * seconds - time.monotonic()
        metrics = trainer.fit_candidate(
            supernet, candidate, TRAINING_EPOCHS, remaining_seconds, on_validation=on_check
        )
        baselines = {
            "constant": trainer.evaluate_constant_baseline(trainer.split.test).score,
            "linear": compute_test_score(linear, ()),
        }
        choices = candidate_space.decode_candidate(candidate)
        beats_linear = metrics.selection_score >= linear_metrics.selection_score  # false for NaN
        if not beats_linear and linear.space.count_parameters(()) <= (max_parameters or math.inf):
            baselines["network"] = compute_test_score(supernet, candidate)
            supernet, candidate, choices = linear, (), {}

        network = Network(
            score=compute_test_score(supernet, candidate),
            measure="accuracy" if trainer.preprocessor.class_count else "r2",
            choices=choices,
            parameters=supernet.space.count_parameters(candidate),
            baselines=baselines,
            scores=[trial.objective for trial in log.trials],
            test_rows=trainer.split.test,
            notes=dataset.notes,
            onnx=_export_onnx(trainer, supernet.extract_network(candidate)),
        )
        if log.directory:
            network.save(log.directory / NETWORK_FILE, replace=replace)
    return network


def _validate_output_directory(directory: Path, replace: bool, inputs: list[Any]) -> None:
    has_search = os.path.lexists(directory / TRIALS_FILE)
    validate_output(
        directory / NETWORK_FILE,
        replace=replace,
        inputs=inputs,
        is_regenerated=_is_exported_model if has_search else None,
    )
    if not has_search:  # a search's own checkpoint is validated when it is loaded
        validate_output(directory / SUPERNET_FILE, replace=replace, inputs=inputs)


def _is_exported_model(path: Path) -> bool:
    from rollick.deploy.export import is_exported_model

    return is_exported_model(path)


def _export_onnx(trainer: CandidateTrainer, apply_layers: Callable[[Array], Array]) -> bytes:
    """Serialize the layers with their preprocessing, and with the columns as metadata."""
    from rollick.deploy.export import convert_function_to_onnx

    dataset, preprocessor = trainer.dataset, trainer.preprocessor

    def predict_outputs(inputs: Array) -> dict[str, Any]:
        return preprocessor.decode_outputs(apply_layers(preprocessor.encode_inputs(inputs)))

    model = convert_function_to_onnx(predict_outputs, dataset.inputs)
    for key, columns in ("columns", dataset.input_columns), ("label", [dataset.label_column]):
        value = json.dumps([column._asdict() for column in columns])
        model.metadata_props.add(key=key, value=value)
    return model.SerializeToString()
