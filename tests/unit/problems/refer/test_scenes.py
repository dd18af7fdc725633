import contextlib
import gzip
import json
import random
from pathlib import Path

import pytest
from support.mutations import mutate_json
from support.scenes import BLUE_SPHERE, RED_CUBE, ROW_SCENE

import rollick
from rollick.problems import refer
from rollick.problems.refer.search import rank_by_distractors

SCENE_FORMATS = {
    "clevr": ROW_SCENE,
    "triples": {"Scenes": [{"Objects": ROW_SCENE["objects"], "relations": [
        [0, "Left", 1], [0, "left", 2], [1, "left", 2],
    ]}]},
    "gqa": {"7": {"objects": {
        "a": RED_CUBE | {"x": 3, "relations": [{"name": "left", "object": key} for key in "bc"]},
        "b": {"properties": [{"name": "color", "value": "blue"}],
              "links": [{"name": "left", "object": "c"}]},
        "c": RED_CUBE,
    }}},
    "nodes": {"nodes": ["cube", BLUE_SPHERE, "cube"], "triples": [[0, "left", 1], [1, "left", 2]]},
}  # fmt: skip


@pytest.mark.parametrize("format_name", SCENE_FORMATS)
def test_read_scenes_parses_each_format(format_name):
    (scene,) = refer.read_scenes(SCENE_FORMATS[format_name])
    assert refer.resolve(scene, "left(x, y) & Color(y) = Blue") == [0]
    assert refer.resolve(scene, "left(y, x), left(x, z)") == [1]


INVALID_FILES = {
    "unknown object 4": '{"objects": [{}], "relations": [[0, "on", 4]]}',
    "from 0 to 0": '{"objects": [{}], "relationships": {"left": [[-1]]}}',
    "list pairs": '{"objects": [{}], "relations": {"on": [[0, 0]]}}',
    "same id": '{"objects": [{"id": 1}, {"id": 1}]}',
    "damaged": "[" * 100_000,
    "no objects": "[]",
    "must be .subject, name, object": '{"objects": ["a", "b"], "edges": [[0, 1]]}',
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_read_scenes_rejects_invalid_file(message):
    Path("scenes.json").write_text(INVALID_FILES[message])
    with pytest.raises(rollick.Error, match=message):
        refer.read_scenes("scenes.json")


def test_read_scenes_rejects_truncated_gzip_file():
    content = gzip.compress(json.dumps([{"objects": [{"color": "red"}]}] * 100).encode())
    Path("scenes.json.gz").write_bytes(content[:-20])
    with pytest.raises(rollick.Error, match="damaged"):
        refer.read_scenes("scenes.json.gz")


def test_mutated_scenes_are_described_or_raise_error(iteration_count=400):
    nested_object = {
        "id": "a",
        "attributes": [{"name": "age", "value": 3}],
        "links": [{"name": "on", "object": {"id": 1}}],
    }
    nested_scene = {"objects": [nested_object, "cup", "cup"], "edges": [[2, "by", "a"]]}
    spatial_scene = {
        "objects": [{"3d_coords": [x, 0, 0]} for x in range(3)],
        "directions": {name: [1, 0, 0] for name in ("left", "right", "front", "behind")},
    }
    rng, statuses = random.Random(0), set()
    for _ in range(iteration_count):
        data = mutate_json([rng.choice([ROW_SCENE, spatial_scene, nested_scene])], rng)
        with contextlib.suppress(rollick.Error):
            for scene in refer.read_scenes(data):
                descriptions = refer.describe(scene, guide=rank_by_distractors)
                statuses |= {description.status for description in descriptions}
    assert statuses == {"described", "impossible"}


def describe_first_object(fields):
    (scene,) = refer.read_scenes(fields)
    return refer.describe(scene, [0], guide=rank_by_distractors)[0]


@pytest.mark.parametrize(
    "fields",
    [
        {"relationships": [], "triples": [[0, "on", 2]]},
        {"relationships": {}, "edges": None, "links": [[0, "on", 2]]},
        {"relations": [[0, "near", 2], [1, "near", 2]], "triples": [[0, "on", 2]]},
        {"nodes": ["cup", "cup", "plate"], "objects": [], "edges": [[0, "on", 2]]},
        {"relation_types": ["on", "near"], "relations": [[0, "on", 2]]},
    ],
)
def test_read_scenes_merges_all_relation_and_object_keys(fields):
    description = describe_first_object({"objects": ["cup", "cup", "plate"]} | fields)
    assert description.program == "on(x, y)"


def test_read_scenes_derives_spatial_relations_when_relationships_is_empty():
    directions = {"left": [-1, 0, 0], "right": [1, 0, 0], "front": [0, -1, 0], "behind": [0, 1, 0]}
    objects = [{"3d_coords": [0, 0, 0]}, {"3d_coords": [1, 0, 0]}]
    fields = {"objects": objects, "directions": directions, "relationships": []}
    assert describe_first_object(fields).program == "left(x, y)"


@pytest.mark.parametrize(
    ("first", "second", "expected_program"),
    [
        ({"legs": 3}, {"legs": 4}, "legs(x) = 3"),
        ({"Price": 2.5}, {"Price": 3}, 'price(x) = "2.5"'),
        ({"x": 1, "height": 180}, {"x": 2, "height": 165}, "height(x) = 180"),
        ({"score": 7}, {"score": 9}, "score(x) = 7"),
        ({"rgb": [255, 0, 0]}, {"rgb": [0, 255, 0]}, "rgb(x) = 255 0 0"),
        ({"attributes": {"x": 1}}, {"attributes": {"x": 2}}, "x(x) = 1"),
        (
            {"hat": {"color": "red"}, "shirt": {"color": "blue"}},
            {"hat": {"color": "blue"}, "shirt": {"color": "red"}},
            "hat color(x) = red",
        ),
        ({"legs": 3}, {"legs": 3.0}, None),
        ({"x": 1, "y": 1, "w": 5, "h": 5}, {"x": 2, "y": 2, "w": 6, "h": 6}, None),
        ({"rotation": 1.5, "pixel_coords": [1, 2, 3]}, {"rotation": 2.5}, None),
        ({"bbox": {"w": 1}, "area": 4, "score": 0.9}, {"bbox": {"w": 2}, "area": 5}, None),
    ],
)
def test_numeric_and_nested_fields_are_attributes_unless_annotations(
    first, second, expected_program
):
    assert describe_first_object({"objects": [first, second]}).program == expected_program


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"spatial_relations": [[0, "on", 1]]}, "'spatial_relations' nearly matches"),
        ({"relationship": {"left": [[], [0]]}}, "'relationship' nearly matches"),
        ({"objects": [{"rels": [{"name": "on", "object": 0}]}]}, "'rels' nearly matches"),
        ({"attributes": [{"object_id": 0, "attribute": "red"}]}, "Move each into its object"),
        ({"nodes": ["plate"]}, "both objects and nodes"),
        ({"Edges": [[0, "on", 1]], "edges": []}, "differ only in case"),
    ],
)
def test_read_scenes_rejects_data_that_it_would_not_use(fields, message):
    with pytest.raises(rollick.Error, match=message):
        refer.read_scenes({"objects": ["cup", "cup"]} | fields)
