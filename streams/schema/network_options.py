"""The values of the `method` and `ad_set` settings. Settings import them from here without loading Polars."""

from typing import Literal

Method = Literal["default", "paper"]
AdSet = Literal["category", "domain", "campaign", "ad"]
