"""The life of one local worker process."""

import ctypes
import os
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from funduswatch.forest.model import ModelSet
    from funduswatch.pipeline.metadata import Options

# A site needs its active set of models, and two more while it compares an upgrade with the last.
MODELS_KEPT = 4
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Load:
    """Keep these models, and get their kernels ready. The answer says whether any was compiled."""

    models: "ModelSet"


@dataclass(frozen=True)
class Analyse:
    """Run the worker function on the file whose bytes follow."""

    models_sha256: str
    options: "Options"


@dataclass(frozen=True)
class Display:
    """Turn the file whose bytes follow into a JPEG."""


@dataclass(frozen=True)
class Call:
    """Call a module's function that needs no model."""

    function: Callable[..., object]
    arguments: tuple[object, ...]


Request = Load | Analyse | Display | Call


def work(pipe: Connection, parent_pid: int, memory_mb: int) -> None:
    """Answer requests, each followed by its bytes, until the pipe closes or one fails."""
    _isolate(parent_pid, memory_mb)
    # Imported only now, because the numerical libraries read their thread limits as they load.
    import cv2

    from funduswatch.workers.failure import as_job_failure

    cv2.setNumThreads(1)
    models: dict[str, ModelSet] = {}
    while True:
        try:
            request = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send(_answer(request, pipe.recv_bytes(), models))
        except Exception as error:
            pipe.send(as_job_failure(error))
            return


def use_one_thread() -> None:
    """Limit the libraries that are yet to be loaded. Each of their threads reserves memory."""
    for library in ("OMP", "OPENBLAS", "NUMBA"):
        os.environ[f"{library}_NUM_THREADS"] = "1"


def _answer(request: Request, data: bytes, models: "dict[str, ModelSet]") -> object:
    if isinstance(request, Call):
        return request.function(*request.arguments)
    if isinstance(request, Display):
        from funduswatch.pipeline.display import display_jpeg

        return display_jpeg(data)
    from funduswatch.forest.compiled import count_compiled
    from funduswatch.pipeline.worker import process_image, warm_up

    if isinstance(request, Analyse):
        return process_image(data, models[request.models_sha256], request.options)
    if len(models) == MODELS_KEPT:
        models.clear()
    models[request.models.sha256] = request.models
    before = count_compiled()
    warm_up(request.models)
    return count_compiled() > before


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
    use_one_thread()


def _lower_limit(kind: int, limit: int) -> None:
    soft, hard = resource.getrlimit(kind)
    if soft == resource.RLIM_INFINITY or limit < soft:
        resource.setrlimit(kind, (limit, hard))
