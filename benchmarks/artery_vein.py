"""The CPU time that telling arteries from veins takes, on HRF's training photographs.

python -m benchmarks.artery_vein DATA
"""

import sys
import time
from pathlib import Path

import numpy as np

from funduswatch.retina.artery_vein import task
from funduswatch.retina.tasks import ARTERY_VEIN, VESSELS, load_model
from funduswatch.retina.vessels.task import graph_of
from funduswatch.training.artery_vein.examples import read_artery_vein
from funduswatch.training.artery_vein.samples import earlier_models, predict_earlier
from funduswatch.training.labelled import load_photograph


def main(data: Path) -> None:
    model, times_ms = load_model(ARTERY_VEIN), []
    task.warm_up(model)
    for example in read_artery_vein(data / "anatomy.csv", "train", ["hrf"]):
        rgb, field = load_photograph(example.image)
        earlier = predict_earlier(rgb, field, earlier_models())
        graph_of(earlier[VESSELS])  # The measurements need it anyway.
        start = time.process_time()
        task.predict(rgb, field, model, earlier)
        times_ms.append(1000 * (time.process_time() - start))
    print(f"{model.label}: median {np.median(times_ms):.0f} ms of CPU on {len(times_ms)} images")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
