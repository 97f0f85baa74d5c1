from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from mnlnb import RewardModel


def test_a_format_1_file_that_rounding_left_indefinite_opens_and_goes_on():
    """Release 0.1.0 wrote it, after 300,000 rows with scales from 2e-6 to 5e5."""
    path = Path(__file__).with_name("format_1_indefinite.npz")
    stored, inverse = np.load(path), np.zeros((6, 6))
    inverse[np.triu_indices(6)] = stored["inverses"][0]
    assert np.linalg.eigvalsh(inverse, "U")[0] < 0
    model = RewardModel.load(path)
    assert_array_equal(model.coef_, stored["thetas"][0])
    assert_allclose(model.uncertainty(np.eye(6)) ** 2, inverse.diagonal(), rtol=1e-9)
    rows = np.random.default_rng(0).normal(size=(100, 6))
    assert model.partial_fit(rows, rows[:, 0] > 0).n_seen_ == 300_100
    assert (model.uncertainty(rows) > 0).all()
