import numpy as np
import pytest

from longclust.results.assignment import _find_most_probable


@pytest.mark.parametrize("k", [1, 3, 255, 256])
def test_labels_are_the_first_argmax_or_unassigned(k):
    memberships = np.random.default_rng(0).integers(k, size=(k, 50)).astype(float)
    expected = memberships.argmax(axis=0)
    memberships[:, 7], expected[7] = np.nan, -1
    np.testing.assert_array_equal(_find_most_probable(memberships), expected)
