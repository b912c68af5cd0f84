"""Substitutions that are applied to stored ids as they are read: aliases, bots, and categories from text."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...core.arrays import IdArray, StructuredArray, factorize_ids, get_sorted_unique
from ...core.ids import NULL_ID, hash_name
from ..schema.audiences import TextAssignments

_NO_IDS = np.empty(0, np.uint64)


class IdMap(NamedTuple):
    """Replaces each of the sorted `sources` with its entry of `targets`."""

    sources: IdArray = _NO_IDS
    targets: IdArray = _NO_IDS

    def map_ids(self, ids: IdArray) -> IdArray:
        """Return `ids` with every source replaced."""
        if not len(self.sources):
            return ids
        indices = self.sources.searchsorted(ids).clip(max=len(self.sources) - 1)
        return np.where(self.sources[indices] == ids, self.targets[indices], ids)

    def find_preimage(self, ids: IdArray) -> IdArray:
        """Return the sorted `ids` together with the sources that map to them."""
        return get_sorted_unique(ids, self.sources[np.isin(self.targets, ids)])

    def exclude_ids(self, ids: IdArray) -> IdMap:
        """Return this map, changed so that `ids`, and whatever maps to them, become `NULL_ID`."""
        sources = get_sorted_unique(self.sources, ids)
        targets = self.map_ids(sources)
        return IdMap(sources, np.where(np.isin(targets, ids), np.uint64(NULL_ID), targets))


@dataclass(frozen=True)
class IdMaps:
    """`users` maps an alias to its person, and a bot to `NULL_ID`. `categories` maps a text's id to its category."""

    users: IdMap = IdMap()  # noqa: RUF009  # immutable
    categories: IdMap = IdMap()  # noqa: RUF009
    category_names: dict[int, str] = field(default_factory=dict)
    """The names of the targets of `categories`, which may occur in no click."""


NO_ID_MAPS = IdMaps()


def build_id_maps(users: IdMap, texts: TextAssignments | None) -> IdMaps:
    """Combine the map of `users` with the categories assigned to `texts`."""
    if not texts:
        return IdMaps(users)
    categories = IdMap(np.frombuffer(texts.text_ids, "<u8"), np.frombuffer(texts.category_ids, "<u8"))
    return IdMaps(users, categories, {hash_name(name): name for name in texts.category_names})


def build_alias_map(links: StructuredArray) -> IdMap:
    """Map the ids of each connected component of `links` to one of its `user` ids, if possible never a `previous`."""
    if not len(links):
        return IdMap()
    from scipy.sparse import coo_array, csgraph  # `csgraph` is slow to import, and most queries have no link

    ids, indices = factorize_ids(np.append(links["user"], links["previous"]))
    users, previous = np.split(indices, 2)
    _, components = csgraph.connected_components(coo_array((np.ones(len(links)), (users, previous)), (len(ids),) * 2))
    priorities = np.full(len(ids), 2)
    priorities[users] = 0
    priorities[previous] += 1
    order = np.lexsort([priorities, components])
    targets = ids[order[np.unique(components[order], return_index=True)[1]]][components]
    return IdMap(ids[ids != targets], targets[ids != targets])
