"""Facility location, triage and referring expressions."""

import functools
import json
from pathlib import Path

import numpy as np

from jobs import Job

QUESTION_COUNT, TRIAGE_STEPS = 8, 2048


def write_locations(count):
    from rollick import tables

    rng = np.random.default_rng(0)
    latitude, longitude = rng.uniform((45, 5), (55, 15), (count, 2)).T
    population = rng.lognormal(10, 1, count).round()
    tables.write("places.csv", dict(latitude=latitude, longitude=longitude, demand=population))
    return "places.csv"


def prepare_plot_plan(count):
    from rollick.problems import siting

    return functools.partial(
        siting.plot_plan, siting.plan(write_locations(count), seconds=0), "plan.png"
    )


def prepare_play(cells):
    """Lookahead and the solver use their whole time limit, so it is set to zero."""
    return ["site", "play", "--size", str(round(cells**0.5)), "--seconds", "0"]


def prepare_animate(turns):
    from rollick.problems import siting

    played = siting.play(rules=siting.Rules(turns=turns), seconds=0)
    return functools.partial(siting.animate, played, "game.gif")


def write_patients(count):
    from rollick import tables

    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=count)
    tests = rng.normal(rng.normal(size=(QUESTION_COUNT, 4))[:, labels]).round(2)
    tables.write("patients.csv", {f"test {i}": x for i, x in enumerate(tests)} | {"kind": labels})
    return "patients.csv"


def prepare_triage_train(rows):
    return [
        "triage",
        "train",
        write_patients(rows),
        "--label",
        "kind",
        "--steps",
        str(TRIAGE_STEPS),
    ]


def load_interviewer():
    """Load one that selects questions with its agent, which is the slowest method."""
    from rollick.problems import triage

    return triage.load(
        Path(__file__).parents[2] / "tests/fixtures/format-5-interviewer.safetensors"
    )


def generate_answers(count):
    rng = np.random.default_rng(0)
    tests = {f"test {i}": rng.normal(size=count).round(2) for i in range(3)}
    return {"Ward": rng.choice([*"ABC"], count), **tests}


def prepare_triage_predict(rows):
    from rollick import tables

    load_interviewer().save("clinic.safetensors")
    tables.write("new.csv", generate_answers(rows))
    return ["triage", "predict", "clinic.safetensors", "new.csv", "--out", "verdicts.csv"]


def prepare_ask(count):
    model, columns = load_interviewer(), generate_answers(count)
    return lambda: [model.ask({name: x[i] for name, x in columns.items()}) for i in range(count)]


def prepare_plot_accuracies(rows):
    from rollick.problems import triage

    accuracies = dict.fromkeys(("agent", "greedy", "fixed", "tree", "all"), 0.9)
    trained = triage.Trained(load_interviewer(), 0.9, accuracies, 2, 0.9, rows, ())
    return functools.partial(triage.plot_accuracies, trained, "triage.png")


def write_scenes(count, objects=10):
    from rollick.problems import refer

    rng, records = np.random.default_rng(0), []
    for _ in range(count):
        _, ids, attributes, relations = refer.random_scene(objects, rng)
        scene_objects = [dict(pair for pair, mask in attributes.items() if mask[i]) for i in ids]
        relationships = {
            name: [np.flatnonzero(column).tolist() for column in matrix.T]
            for name, matrix in relations.items()
        }
        records.append({"objects": scene_objects, "relationships": relationships})
    Path("scenes.json").write_text(json.dumps(records))
    return "scenes.json"


def prepare_resolve(objects):
    program = "color(x) = red & left(x, y) & behind(y, z) & shape(z) = cube"
    return ["refer", "resolve", write_scenes(1, objects), program]


def prepare_read_scenes(count):
    from rollick.problems import refer

    return functools.partial(refer.read_scenes, write_scenes(count))


def prepare_plot_scene(objects):
    from rollick.problems import refer
    from rollick.problems.refer.search import rank_by_distractors

    scene = refer.random_scene(objects, np.random.default_rng(0))
    descriptions = refer.describe(scene, guide=rank_by_distractors, seconds=0)
    return functools.partial(refer.plot_scene, scene, descriptions, "scene.png")


JOBS = [
    Job("rollick site plan", "places", 50, lambda n: ["site", "plan", write_locations(n)]),
    Job("rollick site play", "cells", 144, prepare_play),
    Job("rollick site train", "steps", 40, lambda n: ["site", "train", "--steps", str(n)]),
    Job("siting.plot_plan", "places", 100, prepare_plot_plan),
    Job("siting.animate", "turns", 2, prepare_animate),
    Job("rollick triage train", "rows", 200, prepare_triage_train),
    Job("rollick triage predict", "rows", 1000, prepare_triage_predict),
    Job("triage.Interviewer.ask", "interviews", 20, prepare_ask),
    Job("triage.plot_accuracies", "rows", 500, prepare_plot_accuracies),
    Job("rollick refer describe", "scenes", 100, lambda n: ["refer", "describe", write_scenes(n)]),
    Job(
        "rollick refer describe", "objects", 10, lambda n: ["refer", "describe", write_scenes(1, n)]
    ),
    Job("rollick refer resolve", "objects", 25, prepare_resolve),
    Job("rollick refer train", "steps", 100, lambda n: ["refer", "train", "--steps", str(n)]),
    Job("refer.read_scenes", "scenes", 200, prepare_read_scenes),
    Job("refer.plot_scene", "objects", 6, prepare_plot_scene),
]
