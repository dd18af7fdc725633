"""Image compression: BD-rate at equal task accuracy, against baselines. See docs/benchmarks.md."""

import argparse
from collections.abc import Sequence

import numpy as np
from launch import TableRows, append_result, delete_results, load_results

TITLE_BY_METHOD = {
    "rollick": "**`rollick codec encode`**",
    "keep-size": "With `--keep-size`",
    "agent": "Agent only",
    "rule": "Heuristic only, without learning",
    "downscaled": "Downscaled, at uniform QP",
    "threshold": "Two QP levels, by an importance threshold",
    "avif": "AVIF",
    "downscaled-avif": "Downscaled, as AVIF",
    "jpeg": "JPEG",
}


def main() -> None:
    from rollick.problems import codec
    from rollick.problems.codec.comparison import BASELINE_METHODS
    from rollick.problems.codec.images import list_images

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", help="contains one image per ImageNet class, in class order")
    parser.add_argument("task", choices=["classifying", "detecting"])
    arguments = parser.parse_args()
    labels = dict(zip(list_images(arguments.directory), np.eye(1000), strict=True))
    # The images with index % 5 == 0 were the validation set for the design.
    paths = [path for index, path in enumerate(labels) if index % 5 in (1, 3)]
    if arguments.task == "classifying":
        coder = codec.Coder(codec.open_task())
        evaluation_models = {"resnet50": codec.open_task("resnet50")}
        comparison = codec.compare(coder, paths, evaluation_models, truth=labels.get)
    else:
        coder = codec.Coder(codec.open_task("detr", side=384))
        comparison = codec.compare(coder, paths, methods=["rollick", "threshold"])

    def compute_savings(method: str, baseline: str) -> list:
        model_indices = range(len(comparison.judges))
        return [comparison.compute_saving(method, baseline, index) for index in model_indices]

    methods = [name for name in TITLE_BY_METHOD if name in comparison.curves]
    baselines = [name for name in BASELINE_METHODS if name in comparison.curves]
    savings_by_model = zip(*(compute_savings("rollick", name) for name in baselines), strict=True)
    result = dict(
        task=arguments.task,
        milliseconds=comparison.milliseconds,
        saving={name: compute_savings(name, "uniform") for name in methods},
        best_rival=[min(filter(None, savings)) for savings in savings_by_model],
        curve={
            name: [curve.bytes.mean(0).round().tolist(), curve.accuracy.mean(0).T.round(4).tolist()]
            for name, curve in comparison.curves.items()
        },
    )
    delete_results("codec", task=arguments.task)
    append_result("codec", result)


def build_saving_rows(task: str, model_indices: Sequence[int]) -> TableRows:
    from rollick.problems.codec.comparison import RateSaving

    (run,) = load_results("codec", task=task)
    rows = {TITLE_BY_METHOD[name]: savings for name, savings in run["saving"].items()}
    rows["**rollick, against the best baseline**"] = run["best_rival"]
    for title, savings in rows.items():
        yield title, *(RateSaving(*savings[index]) for index in model_indices)


def build_classification_table() -> TableRows:
    titles = (
        f"ResNet-{depth}, {metric}" for depth in (18, 50) for metric in ("labels", "agreement")
    )
    yield "Rate saving over uniform QP", *titles
    yield from build_saving_rows("classifying", (2, 0, 3, 1))


def build_detection_table() -> TableRows:
    yield "Rate saving over uniform QP", "DETR"
    yield from build_saving_rows("detecting", [0])


def build_encoding_time_table() -> TableRows:
    yield "Task", "QP map selection, ms", "x265, ms", "x265 at the original resolution, ms"
    for run in load_results("codec"):
        yield run["task"].capitalize(), *(f"{value:.0f}" for value in run["milliseconds"].values())


if __name__ == "__main__":
    main()
