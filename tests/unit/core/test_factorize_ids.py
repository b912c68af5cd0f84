import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ripplecast.core.arrays import factorize_ids


@given(st.lists(st.integers(0, 9) | st.integers(0, 2**64 - 1)))
def test_factorize_ids_matches_numpy_unique(values):
    ids = np.array(values, np.uint64)
    expected = np.unique(ids, return_inverse=True)
    assert [array.tolist() for array in factorize_ids(ids)] == [array.tolist() for array in expected]
