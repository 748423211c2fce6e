"""The base class of all validated settings, and the formatting of validation errors."""

from collections.abc import Mapping
from typing import Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from cfbench.errors import InputError, format_unknown_name

NULL_LITERALS = ("null", "Null", "NULL", "~")
MAX_REPORTED_ERRORS = 5


def to_builtin_types(value: Any) -> Any:
    """Convert numpy and pandas scalars and arrays to Python numbers and lists, recursively."""
    if isinstance(value, Mapping):
        return {to_builtin_types(key): to_builtin_types(entry) for key, entry in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    return list(map(to_builtin_types, value)) if isinstance(value, list | tuple | range) else value


def ensure_list(value: Any) -> list[Any]:
    """Return `value` if it is a list, or else `[value]`."""
    return value if isinstance(value, list) else [value]


def create_optional_field(default: Any) -> Any:
    """Return a field that is serialised only if its value differs from `default`."""
    return Field(default=default, exclude_if=lambda value: value == default)


OneOrMore = BeforeValidator(ensure_list)  # Lets a list field accept a single value.


class Settings(BaseModel):
    """Immutable settings that reject unknown keys.

    YAML scalars are passed in as strings, and each field's type determines how they are parsed.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _normalize_raw_settings(cls, raw_value: Any) -> Any:
        """Expand shorthand, reject unknown keys, and drop null values so that defaults apply."""
        raw_value = cls.expand_shorthand(to_builtin_types(raw_value))
        if not isinstance(raw_value, Mapping):
            return raw_value
        for key in raw_value:
            if key not in cls.model_fields:
                raise ValueError(format_unknown_name("key", key, cls.model_fields))
        return {key: value for key, value in raw_value.items() if not cls._is_null(key, value)}

    @classmethod
    def _is_null(cls, key: str, value: Any) -> bool:
        """Return whether `value` is None, or a YAML null literal in a non-string field."""
        annotation = cls.model_fields[key].annotation
        accepts_string = str in (annotation, *get_args(annotation))
        is_null_literal = isinstance(value, str) and value in NULL_LITERALS
        return value is None or (is_null_literal and not accepts_string)

    @classmethod
    def expand_shorthand(cls, raw_value: Any) -> Any:
        """Expand a shorthand, such as a bare name, to the full mapping. Subclasses override it."""
        return raw_value

    @classmethod
    def from_raw(cls, raw_value: Any, origin: str) -> Self:
        """Validate `raw_value`, or raise an InputError that names `origin` and each invalid key."""
        try:
            return cls.model_validate(raw_value)
        except ValidationError as error:
            messages = map(_format_validation_error, error.errors()[:MAX_REPORTED_ERRORS])
            raise InputError("\n".join(f"{origin}: {message}" for message in messages)) from None


def _format_validation_error(error: Mapping[str, Any]) -> str:
    """Format one of pydantic's errors as "key: cause", with list positions counted from 1."""
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in error["loc"])
    if error["type"] == "value_error":
        cause = str(error["ctx"]["error"])
    elif error["type"] == "missing":
        cause = "this is required"
    elif error["type"] == "path_type":
        cause = f"expected a file path, got {str(error['input'])[:60]!r}"
    elif error["type"] == "model_type":
        cause = f"expected `key: value` pairs, got {str(error['input'])[:60]!r}"
    else:
        cause = f"{error['msg']} (got {str(error['input'])[:60]!r})"
    return f"{key.lstrip('.')}: {cause}" if key else cause
