"""Generates the tables and the plot of docs/benchmarks.md from the stored results."""

import re
from statistics import median

import bandits
import cluster
import codec
import compiled
import decisions
import dispatch
import family
import gomoku
import grid
import paper_report
import report_time_to_target
import scores
import solvers
import timings
from family import load_case_runs
from launch import DOCS_DIRECTORY, TableRows, load_results
from report_time_to_target import format_success_count

FRAMES_PER_STEP = 4


def compute_median(runs: list[dict], field: str = "seconds") -> float:
    return median(run[field] for run in runs)


def is_median_censored(runs: list[dict]) -> bool:
    """Return whether most runs timed out, which makes their median time a lower bound."""
    return 2 * sum(not run["reached"] for run in runs) > len(runs)


def format_seconds(runs: list[dict]) -> str:
    return f"{'over ' if is_median_censored(runs) else ''}{compute_median(runs):.1f}"


def format_speedup(runs: list[dict], baseline_runs: list[dict]) -> str:
    """Format the ratio of median times. It is omitted if most of `runs` timed out."""
    if is_median_censored(runs):
        return ""
    speedup = compute_median(baseline_runs) / compute_median(runs)
    return f"{'over ' if is_median_censored(baseline_runs) else ''}{speedup:.1f}x"


def format_seconds_and_successes(runs: list[dict]) -> str:
    """Append the success count to the median time if any run timed out."""
    if all(run["reached"] for run in runs):
        return format_seconds(runs)
    return f"{format_seconds(runs)} ({format_success_count(runs)})"


def build_agents_table() -> TableRows:
    yield (
        "Task", "Target", "rollick", "Seeds at target", "Seconds", "Baseline", "Seeds at target",
        "Seconds", "Speedup",
    )  # fmt: skip
    for case in family.CASES:
        runs = load_case_runs("family", case, ("rollick", case.agent))
        row = case.env_id, case.target, case.agent, format_success_count(runs), format_seconds(runs)
        if not case.peers:
            yield *row, *[""] * 4
            continue
        peer = family.select_fastest_peer(case)
        peer_runs = load_case_runs("family-peers", case, peer)
        yield (
            *row,
            " ".join(name.upper() if name.islower() else name for name in peer),
            format_success_count(peer_runs),
            format_seconds(peer_runs),
            format_speedup(runs, peer_runs),
        )


def build_rejax_table() -> TableRows:
    yield (
        "Agent", "Task", "Rejax, s", "rollick on Gymnax, s", "Speedup", "rollick built-in, s",
        "Speedup",
    )  # fmt: skip
    for case in compiled.CASES:
        peer_runs, cells = load_case_runs("compiled-peers", case, case.peers[0]), []
        for library in reversed(compiled.ROLLICK_LIBRARIES):
            runs = load_case_runs("compiled", case, (library, case.agent))
            cells += [format_seconds_and_successes(runs), format_speedup(runs, peer_runs)]
        yield case.agent, case.env_id, format_seconds_and_successes(peer_runs), *cells


def build_throughput_table() -> TableRows:
    yield "Agent", "Seeds", "rollick, steps/s", "Rejax, steps/s", "Speedup"
    runs, peer_runs = (load_results("steady", library=name) for name in ("rollick", "rejax"))
    for run, peer_run in zip(runs, peer_runs, strict=True):
        rate, peer_rate = run["per_second"], peer_run["per_second"]
        yield (
            run["algorithm"],
            run["seeds"],
            f"{rate:,}",
            f"{peer_rate:,}",
            f"{rate / peer_rate:.1f}x",
        )


def build_solvers_table() -> TableRows:
    yield (
        "Problem",
        "States",
        "rollick, s",
        "Peak MB",
        "Baseline's best method",
        "Baseline, s",
        "Speedup",
    )
    for kind, state_count in solvers.CASES:
        runs_by_library: dict[str, list[dict]] = {}
        for run in load_results("solvers", kind=kind, states=state_count):
            runs_by_library.setdefault(run["library"], []).append(run)
        runs = runs_by_library.pop("rollick")
        for library, peer_runs in runs_by_library.items():
            best_run = min(peer_runs, key=lambda run: (not run["reached"], run["seconds"]))
            yield (
                kind,
                f"{state_count:,}",
                f"{compute_median(runs):.2f}",
                compute_median(runs, "peak_mb"),
                f"{library} {best_run['method']}",
                format_seconds([best_run]),
                format_speedup(runs, [best_run]),
            )


def build_frame_rate_table() -> TableRows:
    yield "Agent", "rollick, frames/s", "SB3, frames/s", "Speedup"
    for algorithm in "A2C", "PPO":
        rates = []
        for library in "rollick", "sb3":
            runs = load_results("frames", algorithm=algorithm, library=library)
            rates.append(FRAMES_PER_STEP * compute_median(runs, "per_second"))
        yield algorithm, *(f"{rate:,.0f}" for rate in rates), f"{rates[0] / rates[1]:.1f}x"


def build_pong_table() -> TableRows:
    steps, returns = zip(*load_results("pong")[0]["curve"][::4], strict=True)
    yield "Steps", *(f"{count:,}" for count in steps)
    yield "Return", *(f"{mean:.1f}" for mean in returns)


def build_constraints_table() -> TableRows:
    yield "Task", "Agent", "Seed", "Stop reason", "Steps", "Seconds", "Return", "Cost"
    for run in load_results("constraints"):
        outcome = f"{run['steps']:,}", f"{run['seconds']:.0f}", f"{run['mean_return']:,.0f}"
        yield run["env_id"], run["agent"], run["seed"], run["reason"], *outcome, run["mean_cost"]


def build_latency_table() -> TableRows:
    yield "Task", "`policy.act`, µs", "SB3 `predict`, µs", "Speedup"
    for run in load_results("footprint"):
        if times := run.get("microseconds"):
            yield run["env_id"], *times.values(), f"{times['sb3'] / times['rollick']:.1f}x"


def build_memory_table() -> TableRows:
    yield "Task", "Library", "Steps", "Peak MB"
    for run in load_results("footprint"):
        for library, steps, megabytes in run.get("peaks", ()):
            yield run["env_id"], library, f"{steps:,}", megabytes


def build_checkpointing_table() -> TableRows:
    yield "Task", "Steps", "Seconds", "Saving, s", "Overhead", "Run directory, MB", "Resuming, s"
    for run in load_results("keeping"):
        yield (
            run["env_id"],
            f"{run['steps']:,}",
            f"{run['seconds']:.0f}",
            f"{run['saving']:.2f}",
            f"{run['saving'] / run['seconds']:.1%}",
            run["megabytes"],
            run["resuming"],
        )


def build_serving_table() -> TableRows:
    yield (
        "Policy",
        "Clients",
        "Requests",
        "Requests/s",
        "Median, ms",
        "99th percentile, ms",
        "Mismatches",
    )
    for run in load_results("serving"):
        counts = f"{run['requests']:,}", f"{run['per_second']:,}"
        yield run["env_id"], run["clients"], *counts, run["median_ms"], run["p99_ms"], run["wrong"]


# Each replaces the table that follows the comment `<!-- its name without "build_" -->`.
TABLE_BUILDERS = (
    report_time_to_target.build_headline_table,
    report_time_to_target.build_validation_table,
    report_time_to_target.build_headline_details_table,
    build_agents_table,
    build_frame_rate_table,
    build_pong_table,
    build_rejax_table,
    build_throughput_table,
    paper_report.build_sharing_table,
    paper_report.build_transfer_table,
    paper_report.build_sharing_speed_table,
    build_solvers_table,
    gomoku.build_search_table,
    gomoku.build_gomoku_table,
    bandits.build_regret_table,
    bandits.build_decision_rate_table,
    bandits.build_scale_table,
    bandits.build_coverage_table,
    grid.build_grid_table,
    dispatch.build_dispatch_table,
    dispatch.build_swarm_table,
    codec.build_classification_table,
    codec.build_detection_table,
    codec.build_encoding_time_table,
    decisions.build_facility_location_table,
    decisions.build_siting_game_table,
    decisions.build_triage_table,
    decisions.build_refer_table,
    decisions.build_tabular_search_table,
    decisions.build_network_design_table,
    cluster.build_scaling_table,
    cluster.build_returns_table,
    cluster.build_rllib_table,
    cluster.build_projection_table,
    scores.build_scores_table,
    scores.build_final_scores_table,
    scores.build_score_references_table,
    build_constraints_table,
    timings.build_timings_table,
    build_latency_table,
    build_memory_table,
    build_checkpointing_table,
    build_serving_table,
)


def format_markdown_table(rows: TableRows) -> str:
    header, *lines = (f"| {' | '.join(map(str, row))} |\n" for row in rows)
    return header + "|---" * header.count(" |") + "|\n" + "".join(lines)


def main() -> None:
    page_path = DOCS_DIRECTORY / "benchmarks.md"
    text = page_path.read_text()
    for build_table in TABLE_BUILDERS:
        marker = f"<!-- {build_table.__name__.removeprefix('build_')} -->\n"
        text = re.sub(rf"{marker}(\|.*\n)*", marker + format_markdown_table(build_table()), text)
    page_path.write_text(text)
    report_time_to_target.plot_times_to_target()


if __name__ == "__main__":
    main()
