"""Every released name and layout still exists. Additions are allowed."""

import json

import msgspec
import pytest

from support.contract import describe_type
from support.current_contract import SECTIONS

# `test_released_samples` checks that the migration from store format 1 converts or rebuilds these tables.
MIGRATED_TABLES = ("effort/live:", "effort/notes:", "feedback/unsettled:", "forecaster/lesson:", "response:", "trend:")


def read_golden_lines(release_directory, section):
    return set((release_directory / f"{section}.txt").read_text().splitlines())


def is_extended_enum(line, current_lines):
    path, separator, values = line.partition("/enum = ")
    current_values = [
        current.partition(separator)[2] for current in current_lines if current.startswith(f"{path}/enum = ")
    ]
    return any(set(json.loads(values)) <= set(json.loads(current)) for current in current_values)


def has_new_default(line, current_lines):
    return " parameter " in line and any(current.startswith(f"{line} = ") for current in current_lines)


@pytest.mark.parametrize("section", SECTIONS)
def test_released_contract_is_a_subset_of_the_current_one(release_directory, section):
    current_lines = set(SECTIONS[section]())
    missing_lines = {
        line
        for line in read_golden_lines(release_directory, section) - current_lines
        if not line.startswith(MIGRATED_TABLES)
        and "/model_version/default" not in line  # its value exists to change with the model
        and not is_extended_enum(line, current_lines)
        and not has_new_default(line, current_lines)
    }
    assert not missing_lines, "removed or changed:\n" + "\n".join(sorted(missing_lines))


def test_renamed_field_matches_only_if_it_keeps_its_encoded_name(release_directory):
    class Pinned(msgspec.Struct):
        source_offsets: dict[str, int] = msgspec.field(name="marks")

    class Renamed(msgspec.Struct):
        source_offsets: dict[str, int]

    released = {line for line in read_golden_lines(release_directory, "stored_structs") if "record.marks" in line}
    assert released <= set(describe_type("shard/record", Pinned))
    assert not released <= set(describe_type("shard/record", Renamed))
