"""The part of an observation's encoding that depends on observed values, not only on the space."""

import math
from typing import Any, NamedTuple


class ObservationEncoding(NamedTuple):
    """It is detected once for a run, and stored with its policies and checkpoints.

    Attributes:
        float_images: The names of the Box leaves that are images, other than uint8 and bool ones.
        offsets: Pairs of a column index and the number that is subtracted from that column before
            the cast to float32.
    """

    float_images: tuple[str, ...] = ()
    offsets: tuple[tuple[int, float], ...] = ()

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "ObservationEncoding":
        """Invert `to_json`.

        Raises:
            ValueError: If a field has the wrong type, or an offset is not finite.
        """
        names, offsets = fields.get("float_images", []), fields.get("offsets", [])
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise ValueError(f"float_images must be a list of strings, not {names!r:.100}")
        if not (isinstance(offsets, list) and all(map(_is_valid_offset, offsets))):
            raise ValueError(
                f"offsets must be a list of [column index, finite number], not {offsets!r:.100}"
            )
        return cls(tuple(names), tuple(map(tuple, offsets)))

    def to_json(self) -> dict[str, Any]:
        """Return the header fields that represent the encoding. Empty ones are omitted."""
        fields = {"float_images": [*self.float_images], "offsets": [*map(list, self.offsets)]}
        return {name: value for name, value in fields.items() if value}


def _is_valid_offset(pair: Any) -> bool:
    match pair:
        case [int(column), int(offset)]:
            return column >= 0 and -(2**63) <= offset < 2**63
        case [int(column), float(offset)]:
            return column >= 0 and math.isfinite(offset)
    return False
