"""The life of one local worker process."""

import ctypes
import os
import resource
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

# A site needs its active model, and two more while it compares an upgrade with what came before.
MODELS_KEPT = 4
_PR_SET_PDEATHSIG = 1


def work(pipe: Connection, parent_pid: int, memory_mb: int) -> None:
    """Answer requests until the pipe closes.

    A request is `(model's hash, options)` and then an image's bytes, or `(model's hash, None)` and
    then that model's bytes.
    """
    _isolate(parent_pid, memory_mb)
    # Imported only now, because the numerical libraries read their thread limits as they load.
    import cv2

    from funduswatch.analysis.worker import process_image, warm_up
    from funduswatch.forest.model import Model, read_model
    from funduswatch.workers.inline import as_job_failure

    cv2.setNumThreads(1)
    models: dict[str, Model] = {}
    while True:
        try:
            sha256, options = pipe.recv()
        except EOFError:
            return
        try:
            if options is not None:
                pipe.send(process_image(pipe.recv_bytes(), models[sha256], options))
                continue
            if len(models) == MODELS_KEPT:
                models.clear()
            models[sha256] = read_model(pipe.recv_bytes())
            warm_up(models[sha256])
            pipe.send(None)
        except Exception as error:
            pipe.send(as_job_failure(error))
            return


def _isolate(parent_pid: int, memory_mb: int) -> None:
    # Ctrl-C and a stop sent to the whole group are for the parent, which then ends its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(OSError):
            # When the machine runs out of memory, the kernel should take a worker first.
            Path("/proc/self/oom_score_adj").write_text("500")
        _lower_limit(resource.RLIMIT_DATA, memory_mb << 20)
    if os.getppid() != parent_pid:
        os._exit(0)
    # A core dump holds the photograph, and native decoders print header values as they fail.
    _lower_limit(resource.RLIMIT_CORE, 0)
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    for library in ("OMP", "OPENBLAS", "NUMBA"):
        os.environ[f"{library}_NUM_THREADS"] = "1"


def _lower_limit(kind: int, limit: int) -> None:
    soft, hard = resource.getrlimit(kind)
    if soft == resource.RLIM_INFINITY or limit < soft:
        resource.setrlimit(kind, (limit, hard))
