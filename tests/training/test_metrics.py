import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from funduswatch.training.metrics import Counts, Drawing, cl_dice


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(40, 200))
def test_figures_agree_with_scikit_learn(seed, level):
    rng = np.random.default_rng(seed)
    truth, region = rng.random((40, 50)) < 0.2, rng.random((40, 50)) < 0.7
    levels = (rng.integers(0, 196, truth.shape) + 60 * truth).astype(np.uint8)
    counts = Counts.of(levels, truth, region)
    pair = truth[region], levels[region] > level
    assert counts.figures(level) == pytest.approx(
        {
            "sensitivity": metrics.recall_score(*pair),
            "specificity": metrics.recall_score(*pair, pos_label=False),
            "accuracy": metrics.accuracy_score(*pair),
            "dice": metrics.f1_score(*pair),
            "iou": metrics.jaccard_score(*pair),
            "mcc": metrics.matthews_corrcoef(*pair),
        }
    )
    assert counts.auc() == pytest.approx(metrics.roc_auc_score(truth[region], levels[region]))


def bars(*bars):
    mask = np.zeros((60, 420), bool)
    for row, width, length in bars:
        mask[row - width // 2 : row + width // 2 + 1, 10 : 10 + length] = True
    return Drawing.of(mask)


def test_cl_dice_ignores_width_and_counts_lost_length():
    everywhere, truth = np.ones((60, 420), bool), bars((30, 7, 400))
    assert cl_dice(bars((30, 3, 400)), truth, everywhere) == pytest.approx(1, abs=0.01)
    assert cl_dice(bars((30, 7, 200)), truth, everywhere) == pytest.approx(2 / 3, abs=0.02)
    assert cl_dice(bars(), truth, everywhere) == 0


def test_thin_vessels_are_thin_for_their_field():
    truth = bars((10, 1, 400), (40, 7, 400))
    assert not truth.thin_centre_lines(540)[30:].any()
    assert truth.thin_centre_lines(540)[10].sum() == 400
    assert truth.thin_centre_lines(3000)[40].sum() > 380
