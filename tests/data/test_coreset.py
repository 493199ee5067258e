import numpy as np

from paddleseg_ext.data.coreset import select_representatives


def test_selection_equals_exhaustive_greedy_search():
    features = np.random.default_rng(0).normal(size=(60, 5))
    distances = np.linalg.norm(features[:, np.newaxis] - features, axis=2)
    expected = [int(np.linalg.norm(features - features.mean(axis=0), axis=1).argmin())]
    while len(expected) < 10:
        expected.append(int(np.minimum(distances, distances[expected].min(axis=0)).sum(axis=1).argmin()))
    assert select_representatives(features, 10, is_blurred=np.zeros(60, bool)) == expected


def test_blurred_frames_only_fill_the_count():
    is_blurred = np.array([True, False, False, False])
    assert select_representatives(np.array([[9.0], [0], [1], [1]]), 10, is_blurred=is_blurred) == [2, 1, 3, 0]
