"""The file format of a recommender, which docs/formats.md describes."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rollick.bandits.features import ColumnEncoding, FeatureEncoder
from rollick.bandits.fingerprints import LogFingerprint
from rollick.bandits.learners import LEARNERS, Learner
from rollick.bandits.overlap import RowHashes
from rollick.bandits.posterior import Arrays
from rollick.errors import Error, validate_choice, validate_number
from rollick.storage import model_file, tensor_file


class RecommenderData(NamedTuple):
    """The contents of a recommender's file."""

    learner: Learner
    user_features: FeatureEncoder
    item_features: FeatureEncoder
    items: list[Any]
    item_vectors: np.ndarray
    posterior_arrays: Arrays  # not validated by `read_recommender`
    fingerprints: list[LogFingerprint]
    row_hashes: list[RowHashes]
    columns: dict[str, str]
    rewarded: tuple[str, ...]


def write_recommender(path: Path, data: RecommenderData) -> None:
    """Write `data` to `path`.

    Raises:
        Error: If the learner is not a built-in one, or the file cannot be written.
    """
    learner = data.learner
    if type(learner) is not LEARNERS.get(learner.name):
        raise Error(
            f"Cannot save the custom learner {type(learner).__name__}, since model files contain "
            "no code. Use a built-in learner."
        )
    settings = dataclasses.asdict(learner)
    header = {
        "learner": learner.name,
        "settings": {name: np.asarray(value).item() for name, value in settings.items()},
        "columns": data.columns,
        "rewarded": data.rewarded,
    }
    metadata = {
        "items": data.items,
        "logs": data.fingerprints,
        "hashed_logs": [[len(hashes["item"]), list(hashes)] for hashes in data.row_hashes],
        "users": _serialize_encoder(data.user_features),
        "described": _serialize_encoder(data.item_features),
    }
    arrays = {"names": model_file.encode_json(metadata), "vectors": data.item_vectors}
    if data.row_hashes:
        arrays["row_hashes"] = np.concatenate(
            [component for hashes in data.row_hashes for component in hashes.values()]
        ).view(np.int32)
    model_file.write_model_file(path, "recommender", header, arrays | data.posterior_arrays)


def read_recommender(path: Path) -> RecommenderData:
    """Invert `write_recommender`. Call it inside `wrap_read_errors`."""
    header, arrays = model_file.read_model_file(path, "recommender")
    tensor_file.verify_checksum(header, arrays)
    validate_choice("The learner", header["learner"], *LEARNERS)
    metadata = model_file.decode_json(arrays["names"])
    return RecommenderData(
        learner=LEARNERS[header["learner"]](**header["settings"]),
        user_features=_deserialize_encoder(metadata["users"]),
        item_features=_deserialize_encoder(metadata["described"]),
        items=metadata["items"],
        item_vectors=arrays["vectors"],
        posterior_arrays=arrays,
        fingerprints=[LogFingerprint(*fields) for fields in metadata["logs"]],
        row_hashes=_split_row_hashes(metadata.get("hashed_logs", []), arrays),
        columns=dict(header["columns"]),
        rewarded=tuple(header["rewarded"]),
    )


def _split_row_hashes(layouts: list[Any], arrays: Arrays) -> list[RowHashes]:
    """Each layout is a log's row count and component names. Files of 0.7.0 have none."""
    logs, start = [], 0
    for row_count, names in layouts:
        validate_number("The row count of a hashed log", row_count, 1, integer=True)
        if not {"item", "reward"} <= set(names):
            raise Error(f"a hashed log needs the components item and reward, not {names!r:.100}.")
        stop = start + row_count * len(names)
        components = arrays["row_hashes"][start:stop].view(np.uint32).reshape(len(names), row_count)
        logs.append(dict(zip(names, components, strict=True)))
        start = stop
    return logs


def _serialize_encoder(encoder: FeatureEncoder) -> dict[str, Any]:
    return {"plain": encoder.raw_size, "columns": encoder.columns}


def _deserialize_encoder(stored: dict[str, Any]) -> FeatureEncoder:
    columns = [ColumnEncoding(*fields) for fields in stored["columns"]]
    return FeatureEncoder(columns, raw_size=stored["plain"])
