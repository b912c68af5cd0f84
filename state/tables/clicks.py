"""Each user's clicks by hour, and the latest network fit.

clicks/by-user/…   runs of (key: user, category, domain, campaign, ad, hour), one row for each click; 0 where absent
clicks/users/…     the names of users who clicked
clicks/labels/…    the names of categories, domains, campaigns and ads
clicks/utility     the latest fit, on shard 0
clicks/model       the part of the fit that predictions need
clicks/outliers    the part of the fit that says which stored hours are wrong dates
"""

import numpy as np

from ..storage.store import StateStore
from ..structures.runs import RunTable
from ..structures.string_dictionary import StringDictionary

AD_SET_FIELDS = {"category": "category", "domain": "ad_domain", "campaign": "campaign", "ad": "ad_id"}
"""The event field behind each way of grouping ads into ad sets."""
CLICKS = RunTable(
    "clicks/by-user", np.dtype([("key", "<u8"), *((ad_set, "<u8") for ad_set in AD_SET_FIELDS), ("hour", "<i4")])
)
CLICKER_NAMES = StringDictionary("clicks/users")
AD_SET_NAMES = StringDictionary("clicks/labels")
UTILITY_KEY = b"clicks/utility"
MODEL_KEY = b"clicks/model"
OUTLIERS_KEY = b"clicks/outliers"


def erase_clicks(store: StateStore, user: int) -> None:
    """Delete the clicks and the name of the id `user`."""
    CLICKS.delete_rows(store, [user], lambda rows: rows["key"] == user)
    CLICKER_NAMES.delete_id(store, user)
