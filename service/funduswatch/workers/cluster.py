"""Workers on a dask.distributed cluster, reached over mutual TLS.

Nothing is stored there that we could not send again: when the scheduler or the last worker goes,
unfinished jobs come back as unavailable, and the caller's own queue still holds them.
"""

import asyncio
import ssl
import threading
import time
import uuid
from collections.abc import Awaitable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

import dask
from distributed import Client, KilledWorker, Security

from funduswatch import __version__
from funduswatch.core.logs import get_logger
from funduswatch.core.reasons import Reason
from funduswatch.core.settings import Settings, SettingsError
from funduswatch.forest.model import ModelSet
from funduswatch.pipeline.metadata import Options, Refusal, Result
from funduswatch.workers.protocol import JobFailedError, WorkersUnavailableError
from funduswatch.workers.remote import Job, ModelPlugin, resource_name, run_job

_Value = TypeVar("_Value")

_POLL_SECONDS = 0.5
_ANSWER_SECONDS = 10
# With an empty cache, a worker compiles a model's kernels as it loads it.
_LOAD_SECONDS = 900
# Two jobs a thread, so that the next image crosses the network while one is computed.
_JOBS_PER_THREAD = 2
_STOPPED = "The workers were stopped."

log = get_logger()


def _security(settings: Settings) -> Security:
    ca, cert, key = settings.cluster_ca_file, settings.cluster_cert_file, settings.cluster_key_file
    if not (ca and cert and key):
        raise SettingsError(
            "A cluster is only ever reached over mutual TLS. "
            "Set cluster_ca_file, cluster_cert_file and cluster_key_file."
        )
    security = Security(  # type: ignore[no-untyped-call]
        require_encryption=True,
        tls_ca_file=str(ca),
        tls_client_cert=str(cert),
        tls_client_key=str(key),
    )
    try:
        security.get_connection_args("client")  # type: ignore[no-untyped-call]
    except (OSError, ssl.SSLError) as error:
        raise SettingsError(f"Cannot use {ca}, {cert} and {key} for TLS: {error}.") from None
    return security


async def _within(seconds: float, work: Awaitable[_Value]) -> _Value:
    """Unlike `asyncio.wait_for`, this outlives work that ignores cancellation or cancels itself."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.wait([task], timeout=seconds)
        if not task.done() or task.cancelled():
            raise TimeoutError
        return task.result()
    finally:
        task.cancel()


class ClusterWorkers:
    """Keeps a connection to the scheduler on a thread of its own, and renews it when it breaks.

    Jobs wait `patience_seconds` for a worker, which is time enough for a nanny to restart one.
    """

    def __init__(self, settings: Settings, patience_seconds: float = 30) -> None:
        self._address = settings.cluster_scheduler
        self._security = _security(settings)
        self._deadline_seconds = settings.job_seconds
        self._patience_seconds = patience_seconds
        self._client: Any = None
        self._problem = f"The scheduler at {self._address} has not answered yet."
        self._models: dict[str, ModelSet] = {}
        self._sent: dict[str, asyncio.Task[None]] = {}
        self._threads_for: dict[str, int] = {}
        self._capacity = 0
        self._is_loading = False
        self._closing = threading.Lock()
        self._closed = False
        # Each job is a photograph, so dask's advice against large tasks does not apply.
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "2GiB"})
        self._loop = asyncio.new_event_loop()
        self._suspect = asyncio.Lock()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name="cluster", daemon=True)
        self._thread.start()

    @property
    def capacity(self) -> int:
        # Never none: the job that then comes back unavailable is how the caller learns why.
        return max(1, self._capacity)

    def warm(self, models: ModelSet) -> None:
        self._call(self._await_workers(models)).result()

    def submit(self, data: bytes, models: ModelSet, options: Options) -> Future[Result | Refusal]:
        job = Job(data, models.sha256, options, self._deadline_seconds)
        return self._call(self._run(job, models))

    def close(self) -> None:
        with self._closing:
            if not self._closed:
                self._closed = True
                self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def _serve(self) -> None:
        # On leaving, the runner cancels every task that is left.
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._until_stopped())

    async def _until_stopped(self) -> None:
        connection = asyncio.create_task(self._stay_connected())
        await self._stop.wait()
        connection.cancel()
        await asyncio.wait([connection])

    def _call(self, work: Coroutine[Any, Any, _Value]) -> Future[_Value]:
        async def guarded() -> _Value:
            try:
                return await work
            except asyncio.CancelledError:
                raise WorkersUnavailableError(self._problem) from None

        with self._closing:
            if not self._closed:
                return asyncio.run_coroutine_threadsafe(guarded(), self._loop)
        work.close()
        refused: Future[_Value] = Future()
        refused.set_exception(WorkersUnavailableError(_STOPPED))
        return refused

    async def _stay_connected(self) -> None:
        while True:
            client = Client(  # type: ignore[no-untyped-call]
                self._address,
                security=self._security,
                asynchronous=True,
                set_as_default=False,
                direct_to_workers=False,
                timeout=_ANSWER_SECONDS,
            )
            try:
                await self._watch(await _within(2 * _ANSWER_SECONDS, client))
            except Exception as error:
                problem = (
                    f"The scheduler at {self._address} does not answer. "
                    "Check that it runs, and that both sides have certificates of one authority."
                )
                if problem != self._problem:
                    log.warning("cluster unreachable", error=error)
                self._problem = problem
            finally:
                self._client, self._capacity, self._threads_for = None, 0, {}
                for sending in self._sent.values():
                    sending.cancel()
                self._sent = {}
                with suppress(Exception):
                    await _within(2, client.close())  # type: ignore[no-untyped-call]
            await asyncio.sleep(_POLL_SECONDS)

    async def _watch(self, client: Any) -> None:
        """Keep count of the workers. Raises once the scheduler has gone or been replaced."""
        generation = client.generation
        while client.status == "running" and client.generation == generation:
            self._client = client
            for resource, models in self._models.items():
                if resource not in self._sent:
                    self._sent[resource] = asyncio.create_task(self._send(client, models))
            loading = [resource for resource, sending in self._sent.items() if not sending.done()]
            state = await _within(_ANSWER_SECONDS, client.scheduler.identity(n_workers=-1))
            workers = list(state["workers"].values())
            self._threads_for = {
                resource: int(sum(worker["resources"].get(resource, 0) for worker in workers))
                for resource in self._models
            }
            self._capacity = _JOBS_PER_THREAD * max(self._threads_for.values(), default=0)
            self._is_loading = bool(loading and workers)
            self._problem = (
                f"None of the cluster's {len(workers)} workers is ready. "
                f"Each needs funduswatch {__version__}, exactly."
            )
            await asyncio.sleep(_POLL_SECONDS)
        raise ConnectionError

    async def _send(self, client: Any, models: ModelSet) -> None:
        try:
            plugin = ModelPlugin(__version__, models)
            await asyncio.wait_for(client.register_plugin(plugin), _LOAD_SECONDS)
        except Exception as error:
            # The other workers have the model all the same.
            log.warning("cluster worker refused", model=models.label, error=error)

    async def _await_workers(self, models: ModelSet) -> str:
        resource = resource_name(__version__, models.sha256)
        self._models[resource] = models
        since = time.monotonic()
        while not self._threads_for.get(resource):
            if self._client and self._is_loading:
                since = time.monotonic()
            if time.monotonic() - since > self._patience_seconds:
                raise WorkersUnavailableError(self._problem)
            await asyncio.sleep(_POLL_SECONDS / 5)
        return resource

    async def _run(self, job: Job, models: ModelSet) -> Result | Refusal:
        with suppress(KilledWorker):
            return await self._run_once(job, models)
        # dask blames every job that a dead worker held. Tried one by one, only the culprit fails.
        async with self._suspect:
            try:
                return await self._run_once(job, models)
            except KilledWorker:
                detail = "it crashed or overran on the cluster"
                raise JobFailedError(Reason.WORKER_CRASHED, detail) from None

    async def _run_once(self, job: Job, models: ModelSet) -> Result | Refusal:
        resource = await self._await_workers(models)
        client = self._client
        try:
            key = f"image-{uuid.uuid4().hex}"
            remote = client.submit(run_job, job, key=key, resources={resource: 1})
        except Exception as error:
            raise WorkersUnavailableError(self._problem) from error
        answer = asyncio.ensure_future(remote)
        try:
            while not (await asyncio.wait([answer], timeout=_POLL_SECONDS))[0]:
                if self._client is not client:
                    raise ConnectionError
                await self._await_workers(models)
            outcome: Result | Refusal | JobFailedError = answer.result()
        except KilledWorker:
            raise
        except Exception as error:
            raise WorkersUnavailableError(self._problem) from error
        finally:
            answer.cancel()
            # The scheduler then forgets the photograph and its result.
            remote.release()
        if isinstance(outcome, JobFailedError):
            raise outcome
        return outcome
