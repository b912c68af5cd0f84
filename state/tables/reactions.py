"""Each user's reaction-time statistics, across brands.

user/<user>   one record of `USER_REACTIONS`
"""

import numpy as np

from ...core.arrays import IdArray
from ...core.records import Column, RecordArray
from ..storage.store import StoreReader
from ..structures.record_table import RecordTable

USER_REACTIONS = RecordTable(
    "user", np.dtype([("statistics", "<i8", 3), ("brand_bits", "<u8"), ("last_reaction_ms", "<i8")])
)


class UserReactions(RecordArray):
    """Records of `USER_REACTIONS`."""

    statistics = Column[np.int64]()
    """n, Σx and Σ ln x of the reaction times x, in fixed point."""
    brand_bits = Column[np.uint64]()
    """One bit for each brand that the user has responded to, at its stored id modulo 64."""
    last_reaction_ms = Column[np.int64]()


def load_user_reactions(reader: StoreReader, users: IdArray) -> UserReactions:
    """Return the record of each of `users`, which is all zeros for an unknown user."""
    return UserReactions(USER_REACTIONS.load(reader, users))
