"""Frozen configuration dataclasses with validated fields."""

import dataclasses
from typing import Any, ClassVar, Self

from rollick.errors import Error, validate_choice, validate_number
from rollick.schedules import Schedule


def coerce_to_int(value: Any) -> Any:
    """Convert an integral float, such as 1e6, to `int`. Return any other value unchanged."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def setting(default: Any, low: float, high: float, *, whole: bool = False) -> Any:
    """Declare a numeric dataclass field with a valid range.

    Args:
        default: The default value. None means that the value is derived from the task.
        low: The inclusive minimum.
        high: The inclusive maximum.
        whole: Whether the value must be an integer. An integral float is converted.

    Returns:
        A dataclass field, which is validated when the class is instantiated.
    """
    return dataclasses.field(default=default, metadata=dict(low=low, high=high, whole=whole))


def choice(default: Any, *others: Any) -> Any:
    """Declare a dataclass field with a fixed set of valid values.

    Args:
        default: The default value.
        others: The other valid values.

    Returns:
        A dataclass field, which is validated when the class is instantiated.
    """
    return dataclasses.field(default=default, metadata=dict(options=(default, *others)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Base class for keyword-only fields declared with `setting` or `choice`."""

    # For error messages: the classes that accept a setting which this class may lack.
    setting_owners: ClassVar[dict[str, str]] = {}
    accepts_schedules: ClassVar[bool] = False  # in place of non-integer numbers

    def __new__(cls, /, *positional: Any, **settings: Any) -> Self:
        field_names = [field.name for field in dataclasses.fields(cls)]
        for name in (*map(str, positional), *settings):
            if name not in field_names and name in cls.setting_owners:
                raise Error(
                    f"{cls.__name__} cannot use {name}. That is for {cls.setting_owners[name]}."
                )
            if name not in field_names or positional:
                raise Error(
                    f"{cls.__name__} has no setting {name!r:.100}. Pass settings by keyword, from: "
                    f"{', '.join(field_names)}."
                )
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, metadata = getattr(self, field.name), field.metadata
            if "options" in metadata:
                validate_choice(field.name, value, *metadata["options"])
            elif "whole" in metadata and not (value is None and field.default is None):
                is_integer = metadata["whole"]
                if is_integer:
                    value = coerce_to_int(value)
                    object.__setattr__(self, field.name, value)
                elif self._convert_schedule(field.name, metadata["low"], metadata["high"]):
                    continue
                validate_number(
                    field.name, value, metadata["low"], metadata["high"], integer=is_integer
                )

    def _convert_schedule(self, name: str, low: float, high: float) -> bool:
        """If the field `name` specifies a schedule, replace it with one and return True."""
        if not self.accepts_schedules:
            return False
        if schedule := Schedule.from_setting(name, getattr(self, name), low, high):
            object.__setattr__(self, name, schedule)
        return schedule is not None
