import numpy as np

from funduswatch.retina.vessels.cascade.steering import PLAIN_FEATURES
from funduswatch.training.cascade.projections import choose_taps


def test_the_chosen_taps_are_those_that_tell_and_no_two_say_the_same():
    rng = np.random.default_rng(0)
    samples = rng.integers(255, size=(40_000, 40), dtype=np.uint8)
    samples[:, 21] = samples[:, 20]
    samples[:, 22] = 7
    labels = samples[:, [20, 27, 33, 38]] @ [3, -1, 1, -1] > 254
    kept = choose_taps(samples, labels, PLAIN_FEATURES + 4, rng).tolist()
    assert kept[:PLAIN_FEATURES] == list(range(PLAIN_FEATURES))
    assert kept[PLAIN_FEATURES:] in ([20, 27, 33, 38], [21, 27, 33, 38])
