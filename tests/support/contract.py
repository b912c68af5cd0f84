"""Describes external names and layouts as lines of text, one fact per line.

The lines hold encoded names only, so renaming a Python class or attribute does not change them.
"""

import inspect
from collections.abc import Iterator
from dataclasses import fields
from functools import cached_property
from typing import get_origin, get_type_hints

import click
import msgspec
import msgspec.inspect as type_info
import polars as pl


def describe_type(path, annotation, *, encoded=True):
    """Yield a line for each node of `annotation`, with encoded field names or, unless `encoded`, attribute names."""
    return _describe_node(path, type_info.type_info(annotation), encoded)


def _describe_node(path, node, encoded):
    match node:
        case type_info.Metadata():
            yield from _describe_node(path, node.type, encoded)
        case type_info.UnionType():
            for member in node.types:
                yield from _describe_node(path, member, encoded)
        case type_info.StructType() | type_info.DataclassType() | type_info.TypedDictType():
            yield f"{path}: {'array' if getattr(node, 'array_like', False) else 'object'}"
            if getattr(node, "tag", None):
                yield f"{path}: tag {node.tag_field}={node.tag}"
            for field in node.fields:
                name = field.encode_name if encoded else field.name
                yield from _describe_node(f"{path}.{name}", field.type, encoded)
        case type_info.NamedTupleType():
            for index, field in enumerate(node.fields):
                yield from _describe_node(f"{path}[{index}]", field.type, encoded)
        case type_info.TupleType():
            for index, item in enumerate(node.item_types):
                yield from _describe_node(f"{path}[{index}]", item, encoded)
        case type_info.CollectionType():
            yield from _describe_node(f"{path}[]", node.item_type, encoded)
        case type_info.DictType():
            yield from _describe_node(f"{path}{{key}}", node.key_type, encoded)
            yield from _describe_node(f"{path}{{value}}", node.value_type, encoded)
        case type_info.LiteralType():
            yield from (f"{path}: literal {value!r}" for value in node.values)
        case type_info.CustomType():
            yield f"{path}: {'frame' if node.cls is pl.DataFrame else 'custom'}"
        case _:
            yield f"{path}: {type(node).__name__.removesuffix('Type').lower()}"


def describe_rpc(name, handler):
    """Yield the keyword arguments and the result of the shard query `name`."""
    hints = get_type_hints(handler)
    _, *parameters = inspect.signature(handler).parameters.values()
    required = sorted(parameter.name for parameter in parameters if parameter.default is parameter.empty)
    yield f"{name} requires ({', '.join(required)})"
    for parameter in parameters:
        yield from describe_type(f"{name} argument {parameter.name}", hints[parameter.name])
    yield from describe_type(f"{name} result", hints["return"])


def describe_route_parameters(path, parameters):
    """Yield the type and the default of each field of the Struct type `parameters`."""
    for field in msgspec.structs.fields(parameters):
        prefix = f"{path} parameter {field.encode_name}"
        yield from describe_type(prefix, field.type)
        yield f"{prefix} {'is required' if field.required else f'= {field.default!r}'}"


def describe_raw_dtype(name, dtype):
    """Return the layout of a dtype that is stored as raw bytes, where field names do not matter."""
    return f"{name}: {dtype.itemsize} bytes, {_format_layout(dtype)}"


def _format_layout(dtype):
    if dtype.subdtype:
        return f"{_format_layout(dtype.base)}{list(dtype.shape)}"
    if not dtype.names:
        return dtype.str
    return f"({' '.join(f'{offset}:{_format_layout(member)}' for offset, member in _flatten_fields(dtype))})"


def _flatten_fields(dtype, base_offset=0):
    for name in dtype.names:
        member, offset = dtype.fields[name][:2]
        if member.names:
            yield from _flatten_fields(member, base_offset + offset)
        else:
            yield base_offset + offset, member


def describe_command(path, command):
    """Yield the arguments, flags, defaults and choices of a click command and of its subcommands."""
    yield path
    arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
    for index, argument in enumerate(arguments):
        yield f"{path} argument {index}: nargs={argument.nargs} required={argument.required}"
    for parameter in command.params:
        is_option = isinstance(parameter, click.Option)
        for name in [*parameter.opts, *parameter.secondary_opts] if is_option else ["argument"]:
            if is_option:
                default = parameter.to_info_dict()["default"]
                kind = "flag" if parameter.is_flag else "repeated" if parameter.multiple else "value"
                yield f"{path} {name}: {kind}, required={parameter.required}, default={default}"
            yield from (f"{path} {name} choice {choice}" for choice in getattr(parameter.type, "choices", ()))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from describe_command(f"{path} {name}", subcommand)


def describe_settings(settings_class):
    """Yield the type and the default of each setting, and whether stored data depends on it."""
    hints = get_type_hints(settings_class)
    for field in fields(settings_class):
        yield f"{field.name} = {field.default!r}{', stored' * field.metadata['stored']}"
        yield from describe_type(field.name, hints[field.name])


def describe_json(path, value):
    """Yield the leaves of a JSON Schema, without its descriptions. Lists of scalars count as one leaf."""
    if isinstance(value, dict) and value:
        for key, member in value.items():
            if not (key == "description" and isinstance(member, str)):
                yield from describe_json(f"{path}/{key}", member)
    elif isinstance(value, list) and any(isinstance(member, dict) for member in value):
        for index, member in enumerate(value):
            yield from describe_json(f"{path}/{index}", member)
    else:
        yield f"{path} = {msgspec.json.encode(value).decode()}"


def describe_metrics(module):
    """Yield the name, the type and the labels of each Prometheus metric in `module`."""
    for metric in vars(module).values():
        if hasattr(metric, "_labelnames"):
            (family,) = metric.describe()
            yield f"{family.name}: {family.type} ({', '.join(metric._labelnames)})"


def describe_callable(path, function):
    """Yield the parameters of a function of the Python API, and the attributes of its result."""
    yield path
    for index, parameter in enumerate(inspect.signature(function).parameters.values()):
        position = "keyword" if parameter.kind >= parameter.KEYWORD_ONLY else f"position {index}"
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        yield f"{path} parameter {parameter.name}: {position}{default}"
    result = get_type_hints(function).get("return")
    if get_origin(result) is not Iterator and inspect.isclass(get_origin(result) or result):
        yield from describe_type(f"{path} result", result, encoded=False)
        if result.__module__.startswith("ripplecast"):
            yield from (f"{path} result has {name}" for name in dir(result) if not name.startswith("_"))
    elif "None" in str(result):
        yield from describe_type(f"{path} result", result, encoded=False)


def describe_class(api_class):
    """Yield the public methods and properties of a class of the Python API."""
    for name, member in inspect.getmembers(api_class):
        if not name.startswith("_") or name in ("__init__", "__enter__"):
            function = member.func if isinstance(member, cached_property) else getattr(member, "fget", member)
            if inspect.isroutine(function):
                yield from describe_callable(f"{api_class.__module__}.{api_class.__name__}.{name}", function)


def write_golden_file(path, lines):
    """Write `lines` to `path`, sorted and without duplicates."""
    path.write_text("".join(f"{line}\n" for line in sorted(set(lines))))
