"""How a setting is declared. Flags, environment variables, the file and the manual all derive from these fields."""

from dataclasses import field
from typing import Any


def declare_setting[T](
    default: T, description: str, *, stored: bool = False, repeated: bool = False, flag: str | None = None
) -> T:
    """Declare a dataclass field as a setting.

    `stored` means that stored data depends on the value, `repeated` that its flag may be given several times, and
    `flag` overrides the flag derived from the field's name.
    """
    metadata: dict[str, Any] = {"description": description, "stored": stored, "repeated": repeated, "flag": flag}
    return field(default=default, metadata=metadata)
