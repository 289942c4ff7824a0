import os
import platform
import subprocess
import sys
from dataclasses import replace

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

from funduswatch.forest.convert import from_boosted_forest, from_random_forest
from funduswatch.forest.sweep import MAX_LEAVES, TILE, empty_tile, plan_sweep, sweep_tile
from funduswatch.forest.trees import Trees
from funduswatch.forest.walk import Lookup, Walk

FEATURES = 9


def problem(seed, count=1500, levels=256):
    rng = np.random.default_rng(seed)
    features = (rng.integers(levels, size=(count, FEATURES)) * (255 // (levels - 1))).astype("u1")
    noisy = features[:, 0] + 0.5 * features[:, 3] + rng.normal(0, 60, count)
    return features, noisy > np.median(noisy)


def lookup(features):
    starts = np.arange(len(features), dtype=np.uint32) * FEATURES
    return Lookup(features.ravel(), starts, np.arange(FEATURES, dtype=np.uint32))


def stored(trees):
    return Trees.from_arrays(trees.to_arrays("forest"), "forest", FEATURES)


def swept(sweep, features):
    tile, score = empty_tile(FEATURES), np.empty(TILE, np.float32)
    tile[: FEATURES * TILE] = features[:TILE].T.ravel()
    sweep_tile(sweep, tile, empty_tile(MAX_LEAVES), score, tile, np.arange(99, dtype=np.int32))
    return score


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.sampled_from([2, 6, 256]), st.sampled_from([1, 7, 5000]))
def test_the_walk_gives_a_random_forests_probability(seed, levels, smallest_leaf):
    forest = RandomForestClassifier(
        7, min_samples_leaf=smallest_leaf, class_weight={False: 1, True: 3}, random_state=seed
    ).fit(*problem(seed, levels=levels))
    unseen, _ = problem(seed + 100, count=20000)
    score = Walk(stored(from_random_forest(forest))).score(lookup(unseen))
    np.testing.assert_allclose(score, forest.predict_proba(unseen)[:, 1], atol=1e-6)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.sampled_from([2, 31, MAX_LEAVES]), st.sampled_from([2, 20, 5000]))
def test_the_sweep_gives_a_boosted_forests_log_odds(seed, leaves, smallest_leaf):
    forest = HistGradientBoostingClassifier(
        max_iter=6, max_leaf_nodes=leaves, min_samples_leaf=smallest_leaf, random_state=seed
    ).fit(*problem(seed))
    trees, (unseen, _) = stored(from_boosted_forest(forest)), problem(seed + 100, count=TILE)
    expected = forest.decision_function(unseen)
    np.testing.assert_allclose(Walk(trees).score(lookup(unseen)), expected, atol=1e-5)
    np.testing.assert_allclose(swept(plan_sweep(trees), unseen), expected, atol=0.008)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.sampled_from([2, 31]), st.integers(0, 255))
def test_leaving_out_what_known_features_rule_out_changes_no_score(seed, leaves, value):
    forest = HistGradientBoostingClassifier(max_iter=6, max_leaf_nodes=leaves).fit(*problem(seed))
    trees, (unseen, _) = stored(from_boosted_forest(forest)), problem(seed + 100, count=TILE)
    known = {int(trees.feature[0]): value, int(trees.feature.max()): 255 - value}
    unseen[:, list(known)] = list(known.values())
    whole, pruned = plan_sweep(trees), plan_sweep(trees, known)
    assert len(pruned.features) < len(whole.features)
    np.testing.assert_array_equal(swept(pruned, unseen), swept(whole, unseen))


@pytest.mark.parametrize("factor", [1e3, 1e9])
def test_the_sweep_takes_leaves_of_any_size(factor):
    forest = HistGradientBoostingClassifier(max_iter=6).fit(*problem(0))
    trees, (unseen, _) = from_boosted_forest(forest), problem(1, count=TILE)
    found = swept(plan_sweep(replace(trees, value=trees.value * np.float32(factor))), unseen)
    np.testing.assert_allclose(found / factor, forest.decision_function(unseen), atol=0.008)


def test_a_lookup_gives_the_matrix_that_the_walk_reads():
    features, _ = problem(0)
    np.testing.assert_array_equal(lookup(features).matrix(np.array([5, 2])), features[[5, 2]])


def test_a_lookup_past_its_data_is_refused():
    with pytest.raises(IndexError):
        Lookup(np.zeros(10, np.uint8), np.array([8], np.uint32), np.array([0, 2], np.uint32))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 instructions")
def test_the_sweep_compiles_to_vector_blends():
    forest = HistGradientBoostingClassifier(max_iter=1).fit(*problem(0))
    fresh = numba.njit(sweep_tile.py_func)
    sweep = plan_sweep(from_boosted_forest(forest))
    tile, nothing = empty_tile(FEATURES), np.empty(0, np.int32)
    fresh(sweep, tile, empty_tile(MAX_LEAVES), np.empty(TILE, np.float32), tile, nothing)
    code = fresh.inspect_asm(fresh.signatures[0])
    assert any(word in code for word in ("pcmpeqb", "pcmpltub", "pcmpnleub", "pcmpgtb"))
    assert "pextrb" not in code


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 CPU")
def test_a_cpu_without_avx_gives_the_same_mask(tmp_path):
    script = (
        "import funduswatch, numpy, skimage.data, sys;"
        "numpy.save(sys.argv[1], funduswatch.segment(skimage.data.retina()[::3, ::3]).mask)"
    )
    old = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    for name, changes in (("here", {}), ("old", old)):
        command = [sys.executable, "-c", script, tmp_path / name]
        subprocess.run(command, env=os.environ | changes, check=True)
    here, there = np.load(tmp_path / "here.npy"), np.load(tmp_path / "old.npy")
    assert here.mean() > 0.03
    np.testing.assert_array_equal(here, there)
