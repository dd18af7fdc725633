"""Scene graphs: objects, their attributes and their relations, and a reader for JSON files."""

import functools
import json
import math
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from rollick.errors import Error, validate_number
from rollick.files import read_decompressed_bytes, to_path, wrap_read_errors
from rollick.tables.names import is_near_match, normalize_name

MAX_FILE_BYTES = 2**30
MAX_OBJECTS = 256
MAX_ATTRIBUTES = 2000
MAX_RELATIONS = 200
MAX_RELATION_ELEMENTS = 2**30  # over all scenes; a small file can imply large relation matrices
MAX_VECTOR_LENGTH = 8  # a longer list of numbers is an embedding or a mask
KEY_CACHE_SIZE = 1024

OBJECT_LIST_KEYS = "objects", "nodes"
RELATION_LIST_KEYS = "relationships", "relations", "edges", "links", "triples", "triplets"
NON_ATTRIBUTE_KEYS = {"id", "object_id", "synsets", *RELATION_LIST_KEYS}
ATTRIBUTE_CONTAINER_KEYS = "attributes", "properties", "attrs"
CATEGORICAL_KEY_PATTERN = re.compile(r"(category|class|label|type|shape|colou?r)(_?id)?")
# Numbers under these keys are annotations, which would identify any object trivially.
GEOMETRY_KEY_PATTERN = re.compile(
    r"(\w+_)?(c?[xyz]\d?|[xyz]_?(min|max)|coords?|coordinates?|b?box|(bounding|bnd)box|pos|position"
    r"|location|center|centre|centroid|translation|rotation|orientation|quaternion|pose"
    r"|segmentation|polygon|keypoints)|left|top|right|bottom"
)
BOX_SIZE_KEYS = {"w", "h", "width", "height", "area"}
CONFIDENCE_KEYS = {"score", "confidence", "conf"}
INDEX_KEYS = {"index", "idx", "image_id", "instance_id", "node_id", "ids", "merged_object_ids"}
SUBJECT_KEYS = "subject", "subject_id", "source", "from"
PREDICATE_KEYS = "predicate", "relation", "name", "type", "label"
OBJECT_KEYS = "object", "object_id", "target", "to"

CLEVR_DIRECTIONS = "left", "right", "front", "behind"
CLEVR_MARGIN = 0.2  # the minimum offset along a direction, for a spatial relation to hold
CLEVR_ATTRIBUTES = {
    "size": "small large",
    "color": "gray red blue green brown purple cyan yellow",
    "material": "rubber metal",
    "shape": "cube sphere cylinder",
}


class Scene(NamedTuple):
    """A scene graph, as returned by `read_scenes`."""

    name: str
    ids: list[Any]  # of the objects; their indices if they have no ids
    attributes: dict[tuple[str, str], np.ndarray]  # for each (key, value), a mask of [object]
    relations: dict[str, np.ndarray]  # for each name, a mask of [subject, object]

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any], name: str = "0") -> "Scene":
        """Parse the JSON object of one scene.

        Raises:
            Error: If the scene is malformed or exceeds a limit.
        """
        fields = _normalize_keys(fields)
        ids, objects = _parse_objects(fields)
        for node in fields, *objects:
            _validate_no_unread_relations(node)
        if isinstance(fields.get("attributes"), list) and _contains_records(fields["attributes"]):
            raise Error("'attributes' is a list beside the objects. Move each into its object.")
        attributes = _build_attribute_masks(objects)
        return cls(name, ids, attributes, _build_relation_masks(fields, objects, ids))


def normalize_text(text: str) -> str:
    """Return `text` case-folded, in Unicode form NFC and with whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFC", text.casefold()).split())


def read_scenes(source: Any) -> list[Scene]:
    """Read scene graphs.

    Args:
        source: The path of a JSON or JSON Lines file, which may be gzipped, or its parsed
            content: one scene, a list of scenes, or a dict of scenes by name.

    Returns:
        The scenes, in order.

    Raises:
        Error: If the source is unreadable or malformed, or exceeds a limit.
    """
    is_file = isinstance(source, str | os.PathLike)
    advice = "Pass scene graphs in a format that docs/refer.md describes."
    with wrap_read_errors(source if is_file else "the scenes", advice):
        data = _read_json(source) if is_file else source
        if isinstance(data, Mapping):
            fields = {normalize_text(str(key)): value for key, value in data.items()}
            data = [data] if fields.keys() & OBJECT_LIST_KEYS else fields.get("scenes", data)
        scenes, element_count = [], 0
        for name, entry in data.items() if isinstance(data, Mapping) else enumerate(data):
            try:
                scene = entry if isinstance(entry, Scene) else Scene.from_dict(entry, str(name))
            except Error as error:
                raise Error(f"in scene {name}, {error}") from error
            scenes.append(scene)
            element_count += len(scene.relations) * len(scene.ids) ** 2
            if element_count > MAX_RELATION_ELEMENTS:
                raise Error(
                    f"its relation matrices exceed {MAX_RELATION_ELEMENTS:,} elements. Split it."
                )
        if not any(scene.ids for scene in scenes):
            raise Error("it has no objects.")
        return scenes


def random_scene(count: int, rng: np.random.Generator) -> Scene:
    """Sample a scene with CLEVR's vocabulary, and uniformly random attributes and positions.

    Args:
        count: The number of objects.
        rng: The random generator.
    """
    positions = rng.uniform(-3, 3, (2, count))
    attributes: dict[tuple[str, str], np.ndarray] = {}
    for key, vocabulary in CLEVR_ATTRIBUTES.items():
        values = rng.choice(vocabulary.split(), count)
        attributes |= {(key, str(value)): values == value for value in np.unique(values)}
    right, behind = positions[:, :, None] - positions[:, None] > CLEVR_MARGIN
    relations = {"left": right.T, "right": right, "front": behind.T, "behind": behind}
    return Scene("random", list(range(count)), attributes, relations)


def _read_json(path: str | os.PathLike[str]) -> Any:
    content = read_decompressed_bytes(to_path(path), MAX_FILE_BYTES).strip()
    lines = content.splitlines()
    if len(lines) > 1 and lines[0].rstrip().endswith(b"}") and lines[1].lstrip()[:1] in b"{":
        return [json.loads(line) for line in lines if line.strip()]  # JSON Lines
    return json.loads(content)


def _normalize_keys(fields: Any) -> dict[str, Any]:
    if not isinstance(fields, Mapping):
        raise Error(f'{fields!r:.50} must be a JSON object. A scene is {{"objects": [...]}}.')
    normalized = {normalize_text(str(key)): value for key, value in fields.items()}
    if len(normalized) < len(fields):
        raise Error(f"two of the keys {list(fields)!r:.200} differ only in case or whitespace.")
    return normalized


def _get_by_synonym(fields: dict[str, Any], keys: tuple[str, ...]) -> Any:
    """Return the value of the first of `keys` that is present, or raise `KeyError(keys[0])`."""
    return fields[next((key for key in keys if key in fields), keys[0])]


def _parse_objects(fields: dict[str, Any]) -> tuple[list[Any], list[dict[str, Any]]]:
    """Return the ids and the fields of a scene's objects."""
    containers = [fields[key] for key in OBJECT_LIST_KEYS if fields.get(key)]
    if len(containers) > 1 and containers[0] != containers[1]:
        raise Error("both objects and nodes list objects. Merge them.")
    container = containers[0] if containers else _get_by_synonym(fields, OBJECT_LIST_KEYS)
    if isinstance(container, str):
        raise Error(f"objects must be a list, or an object keyed by id, not {container!r:.50}.")
    entries = list(container.values() if isinstance(container, Mapping) else container)
    validate_number("The number of objects", len(entries), 0, MAX_OBJECTS, integer=True)
    objects = [
        {"name": entry} if isinstance(entry, str) else _normalize_keys(entry) for entry in entries
    ]
    if isinstance(container, Mapping):
        ids = list(container)
    else:
        ids = [node.get("id", node.get("object_id", index)) for index, node in enumerate(objects)]
    if len(set(map(str, ids))) < len(ids):
        raise Error("two objects have the same id.")
    return ids, objects


def _build_attribute_masks(objects: list[dict[str, Any]]) -> dict[tuple[str, str], np.ndarray]:
    masks: dict[tuple[str, str], np.ndarray] = {}
    for index, node in enumerate(objects):
        for attribute in _iterate_attributes(node):
            masks.setdefault(attribute, np.zeros(len(objects), bool))[index] = True
        validate_number("The number of attributes", len(masks), 0, MAX_ATTRIBUTES)
    return masks


def _iterate_attributes(
    fields: dict[str, Any], is_in_container: bool = False, is_in_geometry: bool = False
) -> Iterator[tuple[str, str]]:
    """Yield each (key, value). Numbers in an attribute container are never treated as geometry."""
    for key, field in fields.items():
        if key in NON_ATTRIBUTE_KEYS:
            continue
        values = field if isinstance(field, list) else [field]
        is_explicit = is_in_container or bool(CATEGORICAL_KEY_PATTERN.fullmatch(key))
        is_geometry = not is_explicit and (is_in_geometry or _is_annotation(key, fields))
        if len(values) > 1 and all(map(_is_number, values)):
            # Order matters in a vector: the colors [255, 0, 0] and [0, 255, 0] differ.
            vector = " ".join(map(_format_value, values))
            values = [*values] if is_explicit else []
            if not is_geometry and len(field) <= MAX_VECTOR_LENGTH:
                values.append(vector)
        for value in values:
            if isinstance(value, Mapping):
                nested = _normalize_keys(value)
                name = nested.get("name", nested.get("key"))
                if name and "value" in nested:
                    nested = {normalize_text(str(name)): nested["value"]}
                is_container = key in ATTRIBUTE_CONTAINER_KEYS
                for nested_key, text in _iterate_attributes(
                    nested, is_in_container or is_container, is_geometry
                ):
                    yield nested_key, text
                    if not is_container:  # distinguishes the color of a hat from that of a shirt
                        yield f"{key} {nested_key}", text
            elif not (is_geometry and _is_number(value)) and (text := _format_value(value)):
                yield key, text


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _format_value(value: Any) -> str:
    """Return the text of a scalar, or "" for null, NaN and other types. 3.0 equals 3."""
    if isinstance(value, float):
        return "" if math.isnan(value) else str(int(value) if value.is_integer() else value)
    return normalize_text(str(value)) if isinstance(value, str | int) else ""


def _is_annotation(key: str, fields: dict[str, Any]) -> bool:
    """Return whether numbers under `key` locate or index an object, instead of describing it."""
    if key in CONFIDENCE_KEYS:
        return isinstance(fields[key], float) and 0 <= fields[key] <= 1
    if key in BOX_SIZE_KEYS:  # a height alone is an attribute, and one of a bounding box is not
        has_position = any(map(_is_geometry_key, fields))
        has_size = (
            key == "area" or {"w", "h"} <= fields.keys() or {"width", "height"} <= fields.keys()
        )
        return has_position and has_size
    return key in INDEX_KEYS or _is_geometry_key(key)


@functools.lru_cache(KEY_CACHE_SIZE)
def _is_geometry_key(key: str) -> bool:
    return bool(GEOMETRY_KEY_PATTERN.fullmatch(normalize_name(key)))


def _validate_no_unread_relations(fields: dict[str, Any]) -> None:
    """Reject a collection of records under a key that nearly matches a relation key."""
    for key, value in fields.items():
        if _is_near_relation_key(key) and _contains_records(value):
            raise Error(
                f"the key {key!r:.50} nearly matches 'relations'. Rename it to relations to use "
                "it, or remove it."
            )


@functools.lru_cache(KEY_CACHE_SIZE)
def _is_near_relation_key(key: str) -> bool:
    singular_keys = ("rel", *(name.removesuffix("s") for name in RELATION_LIST_KEYS))
    return key not in RELATION_LIST_KEYS and any(is_near_match(key, name) for name in singular_keys)


def _contains_records(value: Any) -> bool:
    entries = value.values() if isinstance(value, Mapping) else value
    return isinstance(value, list | Mapping) and any(
        isinstance(entry, list | tuple | Mapping) and len(entry) > 0 for entry in entries
    )


def _build_relation_masks(
    fields: dict[str, Any], objects: list[dict[str, Any]], ids: list[Any]
) -> dict[str, np.ndarray]:
    index_by_id = {str(object_id): index for index, object_id in enumerate(ids)}
    masks: dict[str, np.ndarray] = {}
    for subject_id, relation, object_id in _iterate_triples(fields, objects, ids):
        for endpoint in subject_id, object_id:
            if str(endpoint) not in index_by_id:
                raise Error(f"{relation!r:.50} refers to the unknown object {endpoint!r:.50}.")
        name = normalize_text(str(relation))
        if name not in masks:
            masks[name] = np.zeros((len(ids), len(ids)), bool)
            validate_number("The number of relations", len(masks), 1, MAX_RELATIONS)
        masks[name][index_by_id[str(subject_id)], index_by_id[str(object_id)]] = True
    return masks


def _iterate_triples(
    fields: dict[str, Any], objects: list[dict[str, Any]], ids: list[Any]
) -> Iterator[Any]:
    """Yield each (subject id, relation, object id)."""
    containers = [fields[key] for key in RELATION_LIST_KEYS if fields.get(key)]
    if not containers and fields.get("directions") and objects:
        containers = [_compute_spatial_relations(objects, fields["directions"])]
    for container in containers:
        if isinstance(container, Mapping):
            yield from _iterate_adjacency_lists(container, ids)
        else:
            yield from map(_parse_triple, container)
    for subject_id, node in zip(ids, objects, strict=True):
        for key in RELATION_LIST_KEYS:
            for edge in node.get(key) or ():
                yield _parse_triple({"subject": subject_id, **_normalize_keys(edge)})


def _compute_spatial_relations(
    objects: list[dict[str, Any]], directions: Mapping[str, Any]
) -> dict[str, list[list[int]]]:
    """Derive CLEVR's adjacency lists from `3d_coords` and the scene's direction vectors."""
    positions = np.array([node["3d_coords"] for node in objects], float)
    vectors = np.array([directions[name] for name in CLEVR_DIRECTIONS], float)
    if not (abs(np.r_[positions, vectors]) < 1e100).all():
        raise Error("3d_coords and directions must be finite numbers.")
    return {
        name: [np.flatnonzero(offsets - offset > CLEVR_MARGIN).tolist() for offset in offsets]
        for name, offsets in zip(CLEVR_DIRECTIONS, vectors @ positions.T, strict=True)
    }


def _iterate_adjacency_lists(relations: Mapping[str, Any], ids: list[Any]) -> Iterator[Any]:
    """Read CLEVR's format, in which `relations["left"][i]` lists the objects left of object i."""
    for name, lists in relations.items():
        has_self_loop = any(index in subjects for index, subjects in enumerate(lists))
        if (len(lists) != len(ids) or has_self_loop) and all(len(pair) == 2 for pair in lists):
            raise Error(f"{name!r:.50} seems to list pairs. Write [subject, name, object].")
        if len(lists) != len(ids):
            raise Error(f"{name!r:.50} has {len(lists)} lists, but there are {len(ids)} objects.")
        for object_id, subjects in zip(ids, lists, strict=True):
            for index in subjects:
                if type(index) is not int or not 0 <= index < len(ids):  # avoids a slow call
                    subject = f"an object index in {name!r:.50}"
                    validate_number(subject, index, 0, len(ids) - 1, integer=True)
                yield ids[index], name, object_id


def _parse_triple(edge: Any) -> Any:
    if isinstance(edge, Mapping):
        fields = _normalize_keys(edge)
        parts = [
            _get_by_synonym(fields, keys) for keys in (SUBJECT_KEYS, PREDICATE_KEYS, OBJECT_KEYS)
        ]
        return [
            part.get("object_id", part.get("id")) if isinstance(part, Mapping) else part
            for part in parts
        ]
    if isinstance(edge, str) or len(edge) != 3:
        raise Error(f"the relation {edge!r:.50} must be [subject, name, object].")
    return edge
