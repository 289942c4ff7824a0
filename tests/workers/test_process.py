import importlib
import os
from contextlib import closing

from funduswatch.pipeline import worker
from funduswatch.retina.tasks import load_models
from funduswatch.workers.single import SingleWorker

MODULE = """
from funduswatch.forest.compiled import kernel

@kernel
def one():
    return 1
"""


def test_a_worker_that_had_to_compile_is_replaced_once(tmp_path, monkeypatch):
    def warm_up(_models):
        importlib.import_module("fresh_kernel").one()
        (tmp_path / f"warmed-{os.getpid()}").touch()

    (tmp_path / "fresh_kernel.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(worker, "warm_up", warm_up)
    for processes_so_far in (2, 3):
        with closing(SingleWorker(60, 8192)) as single:
            single.warm(load_models())
        assert len(list(tmp_path.glob("warmed-*"))) == processes_so_far
