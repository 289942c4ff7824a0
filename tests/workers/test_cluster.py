import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from funduswatch import Reason
from funduswatch.core.settings import Settings, SettingsError
from funduswatch.pipeline.metadata import Options
from funduswatch.pipeline.worker import process_image
from funduswatch.retina.tasks import TASKS, load_models
from funduswatch.workers.cluster import ClusterWorkers
from funduswatch.workers.local import start_workers
from funduswatch.workers.protocol import JobFailedError, WorkersUnavailableError
from tests.support.cluster import Cluster, write_certificates
from tests.support.pictures import photograph, ppm
from tests.support.service import until

IMAGES = [ppm(np.roll(photograph(320), shift, axis=1)) for shift in range(8)]
# A worker that notes each job, holds it while a file named "hold" exists, and fails on request.
OBSERVED = """
import os, pathlib, time
from funduswatch.pipeline import worker
def observed(data, model, options, real=worker.process_image):
    pathlib.Path(f"job-{os.getpid()}").touch()
    while pathlib.Path("hold").exists() or data == b"hang":
        time.sleep(0.05)
    if data.startswith(b"raise"):
        raise ValueError(data)
    return real(data, model, options)
worker.process_image = observed
"""


@pytest.fixture
def cluster(tmp_path):
    with closing(Cluster(tmp_path / "cluster")) as started:
        yield started


def connect(cluster, patience_seconds=120, **settings):
    return closing(ClusterWorkers(Settings(**cluster.settings | settings), patience_seconds))


def submit(workers, data):
    return workers.submit(data, load_models(), Options())


def locally(data):
    return process_image(data, load_models(), Options())


def findings(result):
    """Every file, and all of `result.json` that does not depend on the clock."""
    return result.files, result.metadata.model_dump(exclude={"timings_ms"})


def test_results_equal_the_local_ones_and_a_killed_worker_loses_none(cluster):
    cluster.start_scheduler()
    doomed, _ = (cluster.start_worker(preload=OBSERVED) for _ in range(2))
    (cluster.folder / "hold").touch()
    with connect(cluster) as workers:
        workers.warm(load_models())
        until(lambda: workers.capacity == 4)
        futures = [submit(workers, data) for data in IMAGES]
        until((cluster.folder / f"job-{doomed.pid}").exists)
        cluster.kill(doomed)
        (cluster.folder / "hold").unlink()
        for future, data in zip(futures, IMAGES, strict=True):
            result = future.result(120)
            assert findings(result) == findings(locally(data))
            assert result.metadata.models.keys() == {task.name for task in TASKS}
            assert {"mask.png", "disc.png", "artery_vein.png"} <= result.files.keys()

        assert submit(workers, b"%PDF-1.4").result(120).reason is Reason.DOCUMENT
        with pytest.raises(JobFailedError) as caught:
            submit(workers, b"raise Pruefling").result(120)
        assert caught.value.reason is Reason.INTERNAL_ERROR
    log = cluster.log.read_text()
    assert "Pruefling" not in f"{log} {caught.value.args}"
    assert log.count("Starting Worker plugin funduswatch") == 2, "the model went once to each"


def test_the_service_loses_nothing_when_the_scheduler_is_killed(cluster, tmp_path):
    (tmp_path / "incoming").mkdir()
    for number, data in enumerate(IMAGES):
        (tmp_path / f"incoming/{number}.ppm").write_bytes(data)
    config = tmp_path / "site.toml"
    config.write_text("".join(f'{key} = "{value}"\n' for key, value in cluster.settings.items()))
    scheduler, worker = cluster.start_scheduler(), cluster.start_worker(preload=OBSERVED)
    (cluster.folder / "hold").touch()

    def done():
        with closing(sqlite3.connect(tmp_path / "state/funduswatch.db")) as database:
            query = "SELECT mask_sha256 FROM audit WHERE status = 'done' ORDER BY source_path"
            return [sha256 for (sha256,) in database.execute(query)]

    command = [sys.executable, "-m", "funduswatch", "serve", "--root", tmp_path, "--config", config]
    with subprocess.Popen(command) as service:
        try:
            until((cluster.folder / f"job-{worker.pid}").exists)
            cluster.kill(scheduler)
            (cluster.folder / "hold").unlink()
            cluster.start_scheduler(), cluster.start_worker()
            until(lambda: len(done()) == len(IMAGES))
        finally:
            service.terminate()
    assert service.returncode == 0
    assert done() == [locally(data).metadata.outputs["mask.png"] for data in IMAGES]

    command = [sys.executable, "-m", "funduswatch", "segment", "incoming", "--out", "out"]
    said = subprocess.check_output([*command, "--config", config], cwd=tmp_path, text=True)
    assert said.endswith("8 done\n")


def test_a_job_that_hangs_fails_alone_and_the_nanny_restores_the_worker(cluster, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    cluster.start_scheduler(), cluster.start_worker(preload=OBSERVED, nanny=True)
    with connect(cluster, job_seconds=2) as workers:
        hanging = submit(workers, b"hang")
        until(lambda: any(cluster.folder.glob("job-*")))
        waiting = submit(workers, b"")
        assert hanging.exception(120).reason is Reason.WORKER_CRASHED
        assert waiting.result(120).reason is Reason.EMPTY


def test_a_worker_of_another_version_and_a_stranger_are_refused(cluster, tmp_path):
    cluster.start_scheduler()
    cluster.start_worker(preload=f"{OBSERVED}\nimport funduswatch\nfunduswatch.__version__ = '0.0'")
    until(lambda: "Registered to" in cluster.log.read_text())
    with connect(cluster, patience_seconds=1) as workers:
        until(lambda: "exactly" in str(submit(workers, IMAGES[0]).exception(120)))
    until(lambda: "it has funduswatch 0.0" in cluster.log.read_text())
    assert not any(cluster.folder.glob("job-*"))

    strangers = write_certificates(tmp_path / "other") | {
        "cluster_ca_file": cluster.folder / "ca.pem"
    }
    with connect(cluster, patience_seconds=1, **strangers) as workers:
        until(lambda: "certificates" in str(submit(workers, IMAGES[0]).exception(120)))


def test_closing_releases_those_who_wait(cluster):
    with connect(cluster) as workers:
        before = submit(workers, IMAGES[0])
    for future in (before, submit(workers, IMAGES[0])):
        assert isinstance(future.exception(120), WorkersUnavailableError)


@pytest.mark.parametrize("key", ["cluster_ca_file", "cluster_cert_file", "cluster_key_file"])
def test_there_is_no_cluster_without_mutual_tls(cluster, key):
    for value in (None, cluster.folder / "absent"):
        with pytest.raises(SettingsError, match="TLS"):
            start_workers(Settings(**cluster.settings | {key: value}))
