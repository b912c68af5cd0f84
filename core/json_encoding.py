"""Query results as JSON, identical on the command line and over HTTP."""

import msgspec


def encode_json(value: object) -> bytes:
    """Encode `value`, which may hold Structs, plain values, arrays and data frames (as lists of rows)."""
    return msgspec.json.encode(value, enc_hook=_convert_to_builtins)


def _convert_to_builtins(value: object) -> object:
    for method in ("to_dicts", "tolist"):  # data frames and arrays, without importing their libraries
        if hasattr(value, method):
            return getattr(value, method)()
    raise NotImplementedError(f"cannot encode a value of type {type(value).__name__} as JSON")
