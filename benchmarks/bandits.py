"""Contextual bandits: regret, speed, scale and interval coverage. See docs/benchmarks.md."""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean, median

import numpy as np
from bandit_peers import MABWISER_ALGORITHMS, VW_FLAGS_BY_ALGORITHM
from launch import (
    BENCHMARKS_DIRECTORY,
    TableRows,
    append_result,
    delete_results,
    get_python_path,
    load_results,
)

DATASETS = "dermatology", "soybean", "spambase"
REGRET_SEED_COUNT, SPEED_SEED_COUNT = 5, 3
SIMULATED_LOG_COUNT = 500

# Each is a library and an algorithm.
ROLLICK_BANDITS = [("rollick", "linucb"), ("rollick", "thompson")]
PEER_BANDITS = [
    *(("vw", name) for name in VW_FLAGS_BY_ALGORITHM),
    *(("mabwiser", name) for name in MABWISER_ALGORITHMS),
]
TIMED_BANDITS = [
    *ROLLICK_BANDITS,
    ("vw", "epsilon"),
    ("vw-plain", "epsilon"),
    ("mabwiser", "LinUCB"),
]


def run_bandit(library: str, algorithm: str, seed_count: int, **arrays: np.ndarray) -> dict:
    """Run one bandit on the arrays `contexts` and `rewards`, in its library's environment."""
    with tempfile.TemporaryDirectory() as directory:
        np.savez(path := f"{directory}/bandit.npz", **arrays)
        result = run_peer_script(library, library, algorithm, path, str(seed_count))
    return dict(library=library, explorer=algorithm, **result)


def run_peer_script(library: str, *arguments: str) -> dict:
    command = [get_python_path(library), BENCHMARKS_DIRECTORY / "bandit_peers.py", *arguments]
    return json.loads(subprocess.check_output(command))


def read_classification_task(path: Path) -> dict[str, np.ndarray]:
    """Convert an ARFF file to one-hot rewards and rollick's feature vectors, for all libraries."""
    from rollick import tables
    from rollick.bandits.features import FeatureEncoder, read_frame

    lines = [line for line in path.read_text().splitlines() if line.strip() and line[0] not in "%@"]
    *columns, labels = zip(*csv.reader(lines, skipinitialspace=True), strict=True)
    columns_by_name = {f"x{index}": column for index, column in enumerate(columns)}
    table = tables.read(columns_by_name, ["x0"])
    frame = read_frame(table, list(columns_by_name))
    encode_rows = FeatureEncoder.from_frame(frame).bind_frame(frame)
    contexts = encode_rows(np.arange(len(table)))[:, 1:]  # without the intercept
    classes, class_indices = np.unique(np.char.strip(labels), return_inverse=True)
    return dict(contexts=contexts, rewards=np.eye(len(classes))[class_indices])


def measure_regret(data_directory: Path) -> None:
    delete_results("regret", library="rollick")
    for name in DATASETS:
        arrays = read_classification_task(data_directory / "triage" / f"{name}.arff")
        for library, algorithm in ROLLICK_BANDITS + PEER_BANDITS:
            if not load_results("regret", set=name, library=library, explorer=algorithm):
                result = run_bandit(library, algorithm, REGRET_SEED_COUNT, **arrays)
                append_result("regret", {"set": name} | result | {"rates": None})


def measure_speed(_: Path) -> None:
    delete_results("deciding")
    for context_size in 10, 30:
        rng = np.random.default_rng(0)
        contexts = rng.normal(size=(3000, context_size))
        logits = contexts @ rng.normal(size=(context_size, 100)) / context_size**0.5 - 2
        rewards = 1.0 * (rng.random(logits.shape) < 1 / (1 + np.exp(-logits)))
        for library, algorithm in TIMED_BANDITS:
            rows = slice(500 if library == "mabwiser" else None)
            result = run_bandit(
                library, algorithm, SPEED_SEED_COUNT, contexts=contexts[rows], rewards=rewards[rows]
            )
            append_result("deciding", {"context": context_size} | result | {"regrets": None})


def measure_scale(_: Path) -> None:
    import duckdb

    delete_results("scale")
    for row_count in 10**6, 10**7:
        with tempfile.TemporaryDirectory() as directory:
            duckdb.sql(
                "copy (select 'visit-' || i // 2 as visit, to_timestamp(1.7e9 + i // 2)::timestamp "
                "as time, i % 2 + 1 as position, hash(i, 1) % 100 as item, 0.01 as propensity, "
                "hash(i // 2, 2) % 70 as age, (hash(i // 2, 3) % 1000) / 1000 as spend, "
                "'region-' || hash(i // 2, 4) % 8 as region, (hash(i, 5) % 100 < 2 + 4 * "
                "(item % 2 = 0 and age > 40)::int)::int as click "
                f"from range({row_count}) as rows(i)) to '{directory}/log.csv'"
            )
            for command in "fit", "evaluate":
                arguments = "bandit", command, "log.csv", "--user-columns", "age,spend,region"
                start_time = time.monotonic()
                child = subprocess.Popen(
                    [sys.executable, "-m", "rollick", *arguments], cwd=directory
                )
                _, status, usage = os.wait4(child.pid, 0)
                assert status == 0
                seconds, peak_mb = round(time.monotonic() - start_time, 1), usage.ru_maxrss // 1024
                result = dict(rows=row_count, command=command, seconds=seconds, peak_mb=peak_mb)
                append_result("scale", result)


def compare_with_obp(data_directory: Path) -> None:
    """Evaluate a uniform and a fitted policy on the Open Bandit Dataset, in both libraries."""
    from rollick import bandits
    from rollick.bandits.target_policy import CrossFittedRewardModel

    delete_results("pipeline")
    log, training_log = (
        bandits.read_log(data_directory / f"obd/{name}.csv.gz", user_columns=["user_feature_*"])
        for name in ("bts-men", "random-men")
    )
    model = bandits.fit(training_log, bandits.EpsilonGreedy())
    rows, item_count, slot_count = np.arange(len(log)), len(log.catalogue), 3
    reward_model = CrossFittedRewardModel(log, 0)
    predicted_rewards = np.einsum(
        "nd,nid->ni",
        reward_model.encode_contexts(rows),
        reward_model.weights[reward_model.row_folds, :-1],
    )
    scores = model.posterior.predict_means(model.create_context_encoder(log)(rows))
    rankings = np.argsort(-scores[:, model.map_catalog(log)])
    is_selected = rankings[:, None, :slot_count] == np.arange(item_count)[:, None]
    for name, policy, probabilities in (  # [row, item, slot]
        ("uniform", "uniform", np.full(is_selected.shape, 1 / item_count)),
        ("greedy", model, 0.9 * is_selected + 0.1 / item_count),
    ):
        with tempfile.TemporaryDirectory() as directory:
            np.savez(
                path := f"{directory}/log.npz",
                reward=log.rewards,
                action=log.items,
                position=log.slots,
                pscore=log.propensities,
                action_dist=probabilities,
                estimated_rewards_by_reg_model=predicted_rewards[..., None].repeat(slot_count, 2),
            )
            obp_estimates = run_peer_script("obp", path)
        evaluation = bandits.evaluate(log, policy).as_dict()
        estimates = {estimator: evaluation[estimator] for estimator in obp_estimates}
        append_result("pipeline", dict(policy=name, theirs=obp_estimates, ours=estimates))


def measure_coverage(_: Path) -> None:
    from rollick import bandits

    delete_results("coverage")
    cases = (2000, 0.2, 1, 1), (10_000, 0.01, 1, 1), (5000, 0.1, 2, 1), (3000, 0.1, 1, 5)
    for row_count, click_rate, logit_std, rows_per_visit in cases:
        rng, is_covered = np.random.default_rng(0), []
        click_rates = click_rate * rng.uniform(0.2, 1.8, (4, 10))  # [user group, item]
        propensities = np.exp(logit_std * rng.normal(size=click_rates.shape))
        propensities /= propensities.sum(1, keepdims=True)
        true_value, visit_count = click_rates.mean(), row_count // rows_per_visit
        for _ in range(SIMULATED_LOG_COUNT):
            group = np.repeat(rng.integers(4, size=visit_count), rows_per_visit)
            # An unlogged effect, which correlates the clicks of one visit.
            visit_effect = np.repeat(rng.integers(2, size=visit_count), rows_per_visit)
            item = (rng.random((row_count, 1)) > propensities.cumsum(1)[group]).sum(1)
            click = rng.random(row_count) < click_rates[group, item] * (0.2 + 1.6 * visit_effect)
            columns = dict(
                item=item, click=click, propensity=propensities[group, item], group=group
            )
            columns["visit"] = np.arange(row_count) // rows_per_visit
            log = bandits.read_log(columns, user_columns=["group"], as_text=["group"])
            evaluation = bandits.evaluate(log, "uniform")
            estimates = evaluation.ips, evaluation.snips, evaluation.dr
            is_covered.append(
                [estimate.low <= true_value <= estimate.high for estimate in estimates]
            )
        result = dict(
            rows=row_count,
            rate=click_rate,
            visit=rows_per_visit,
            effective_n=round(evaluation.effective_n),
            covered=np.mean(is_covered, 0).tolist(),
        )
        append_result("coverage", result)


def build_regret_table() -> TableRows:
    yield "Dataset", "LinUCB (default)", "Thompson", "Best of Vowpal Wabbit", "Best of MABWiser"
    for name in DATASETS:
        runs = load_results("regret", set=name, library="rollick")
        cells = [f"{mean(run['regrets']):.0f}" for run in runs]
        for library in "vw", "mabwiser":
            runs = load_results("regret", set=name, library=library)
            regret, algorithm = min((mean(run["regrets"]), run["explorer"]) for run in runs)
            cells.append(f"{regret:.0f} ({algorithm})")
        yield name, *cells


def build_decision_rate_table() -> TableRows:
    yield (
        "Features", "LinUCB", "Thompson", "Vowpal Wabbit, ADF", "Vowpal Wabbit, fixed actions",
        "MABWiser LinUCB",
    )  # fmt: skip
    for context_size in dict.fromkeys(run["context"] for run in load_results("deciding")):
        runs = load_results("deciding", context=context_size)
        linucb_rate, thompson_rate, *peer_rates = (median(run["rates"]) for run in runs)
        peer_cells = (f"{rate:,} ({linucb_rate / rate:.1f}x)" for rate in peer_rates)
        yield context_size, f"{linucb_rate:,}", f"{thompson_rate:,}", *peer_cells


def build_scale_table() -> TableRows:
    yield "Rows", "Command", "Seconds", "Peak MB"
    for run in load_results("scale"):
        yield f"{run['rows']:,}", run["command"], run["seconds"], f"{run['peak_mb']:,}"


def build_coverage_table() -> TableRows:
    yield (
        "Rows",
        "Click rate",
        "Rows per visit",
        "Effective sample size",
        "IPS",
        "SNIPS",
        "Doubly robust",
    )
    for run in load_results("coverage"):
        case = f"{run['rows']:,}", f"{run['rate']:.0%}", run["visit"], f"{run['effective_n']:,}"
        yield *case, *(f"{fraction:.1%}" for fraction in run["covered"])


PARTS = {
    "regret": measure_regret,
    "speed": measure_speed,
    "scale": measure_scale,
    "pipeline": compare_with_obp,
    "coverage": measure_coverage,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--data", type=Path, help="the directory that contains triage and obd")
    arguments = parser.parse_args()
    for part in arguments.parts:
        PARTS[part](arguments.data)


if __name__ == "__main__":
    main()
