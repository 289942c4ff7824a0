"""The papers' methods, file to mask: our kernels against a feature matrix and `predict_proba`.

python -m benchmarks.forests DATA_FOLDER

Both sides use the shipped forest and the same decoding, field and channels, on one thread.
"""

import argparse
import statistics
import time
from pathlib import Path

import cv2
import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier
from sklearn.tree._tree import NODE_DTYPE, Tree
from threadpoolctl import threadpool_limits

import funduswatch
from benchmarks.plain_gabor import direct_responses
from funduswatch.forest.trees import LEAF, Trees
from funduswatch.imaging.decode import decode_image
from funduswatch.retina.field import find_field
from funduswatch.retina.tasks import load_model
from funduswatch.retina.vessels import gabor
from funduswatch.retina.vessels.methods import METHODS
from funduswatch.retina.vessels.random_forest import FOREST
from funduswatch.retina.vessels.segmentation import Segmentation
from funduswatch.retina.vessels.view import make_view
from funduswatch.training.examples import read_manifest


def as_scikit_learn(trees: Trees, feature_count: int) -> RandomForestClassifier:
    """Rebuild the fitted forest, with its nodes in the depth-first order that fitting gives."""
    forest = RandomForestClassifier(len(trees.sizes))
    forest.estimators_ = []
    children = trees.first_children()
    for root in trees.roots:
        order, pending = [], [root]
        while pending:
            order.append(node := pending.pop())
            if trees.feature[node] != LEAF:
                pending += [children[node] + 1, children[node]]
        place, inner = np.argsort(order), trees.feature[order] != LEAF
        nodes = np.zeros(len(order), NODE_DTYPE)
        for side, name in enumerate(("left_child", "right_child")):
            nodes[name] = -1
            nodes[name][inner] = place[children[order][inner] + side - root]
        nodes["feature"], nodes["threshold"] = trees.feature[order], trees.threshold[order] + 0.5
        vessel = trees.value[order].astype(float) * len(trees.sizes)
        values = np.column_stack([1 - vessel, vessel])[:, None]
        estimator = DecisionTreeClassifier()
        estimator.tree_ = Tree(feature_count, np.array([2]), 1)
        estimator.tree_.__setstate__(
            {"max_depth": 0, "node_count": len(order), "nodes": nodes, "values": values}
        )
        forest.estimators_.append(estimator)
    for fitted in (forest, *forest.estimators_):
        fitted.n_features_in_, fitted.n_outputs_, fitted.n_classes_ = feature_count, 1, 2
    return forest


def plain_segmenter(name: str):
    model, method = load_model(name), METHODS[name]
    parameters = method.parameter_type(**model.manifest.parameters)
    count = method.feature_count(parameters)
    forest = as_scikit_learn(Trees.from_arrays(model.arrays, FOREST, count), count)

    def mask(path: Path) -> np.ndarray:
        rgb = decode_image(path.read_bytes()).rgb
        view = make_view(rgb, find_field(rgb), parameters.diameter_px)
        if name == "gabor":
            index, features = gabor.describe(view, direct_responses)
        else:
            index, features = method.features(view, parameters)
        levels = np.zeros(view.inside.shape, np.uint8)
        levels.flat[index] = np.rint(255 * forest.predict_proba(features.matrix())[:, 1])
        return Segmentation(view.field, model, method.finish(levels)).mask

    return mask


def timed(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    manifest = parser.parse_args().data / "manifest.csv"
    cv2.setNumThreads(1)
    threadpool_limits(1)
    print(
        "| Method | Images | Ours, s | Plain, s | Ratio | Pixels that differ |\n" + "|---" * 6 + "|"
    )
    for name in ("icf", "gabor"):
        plain = plain_segmenter(name)
        for dataset in ("drive", "hrf"):
            rows = []
            for example in read_manifest(manifest, "test", [dataset])[:6]:
                ours, mask = timed(lambda *a: funduswatch.segment(*a).mask, example.image, name)
                theirs, plain_mask = timed(plain, example.image)
                rows.append((ours, theirs, theirs / ours, np.mean(mask != plain_mask)))
            medians = map(statistics.median, zip(*rows[1:], strict=True))
            print(
                "| `{}` | {} | {:.3f} | {:.3f} | {:.1f} | {:.4%} |".format(name, dataset, *medians)
            )


if __name__ == "__main__":
    main()
