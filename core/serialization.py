"""MessagePack with extensions for arrays and data frames, for stored values and for RPC between workers."""

import io
from functools import cache
from typing import Any, overload

import msgspec
import numpy as np
import polars as pl

_ARRAY_EXTENSION, _FRAME_EXTENSION = 1, 2


def serialize(value: object) -> bytes:
    """Encode `value`, which may hold Structs, plain values, NumPy arrays and Polars frames."""
    return _encoder.encode(value)


@overload
def deserialize[T](data: bytes, value_type: type[T]) -> T: ...
@overload
def deserialize(data: bytes, value_type: Any) -> Any: ...
def deserialize(data: bytes, value_type: Any) -> Any:
    """Decode `data` and validate it against `value_type`. Decoded arrays are read-only."""
    return _get_decoder(value_type).decode(data)


def _encode_extension(value: object) -> object:
    if isinstance(value, np.ndarray):
        layout = value.dtype.descr if value.dtype.names else value.dtype.str
        return msgspec.msgpack.Ext(_ARRAY_EXTENSION, msgspec.msgpack.encode((layout, value.shape, value.tobytes())))
    if isinstance(value, pl.DataFrame):
        return msgspec.msgpack.Ext(_FRAME_EXTENSION, value.write_ipc_stream(None, compression="lz4").getvalue())
    if isinstance(value, np.generic):
        return value.item()
    raise NotImplementedError(f"cannot serialize a value of type {type(value).__name__}")


def _decode_extension(code: int, data: memoryview) -> object:
    if code == _FRAME_EXTENSION:
        return pl.read_ipc_stream(io.BytesIO(data))
    layout, shape, content = _array_decoder.decode(data)
    return np.frombuffer(content, layout).reshape(shape)


@cache
def _get_decoder(value_type: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(value_type, ext_hook=_decode_extension, dec_hook=lambda _, value: value)


_encoder = msgspec.msgpack.Encoder(enc_hook=_encode_extension)
_array_decoder = msgspec.msgpack.Decoder(tuple[str | list[tuple[str, str]], tuple[int, ...], bytes])
