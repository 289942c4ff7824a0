"""A site's models. Each is kept for good in the state folder, and each task has an active one."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Select, func, insert, select

from funduswatch.core.clock import utc_now
from funduswatch.core.durable import sync_folder, write_synced
from funduswatch.core.errors import ModelError
from funduswatch.forest.model import Model, ModelSet, read_model
from funduswatch.retina.tasks import task_of
from funduswatch.store.history import record_event
from funduswatch.store.layout import Layout
from funduswatch.store.originals import read_verified
from funduswatch.store.schema import Status, activations, models, run_models, runs

_ACTIVATED = select(models).join(activations, activations.c.model_id == models.c.id)
_ACTIVE = _ACTIVATED.where(
    activations.c.id.in_(
        _ACTIVATED.with_only_columns(func.max(activations.c.id))
        .group_by(models.c.task)
        .correlate(None)
    )
)


@dataclass(frozen=True)
class StoredModel:
    id: int
    name: str
    version: str
    sha256: str
    task: str
    method: str
    added_at: str
    manifest: dict[str, Any]

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}"


@dataclass(frozen=True)
class Activation:
    model_id: int
    at: str
    actor: str


def list_models(connection: Connection) -> list[StoredModel]:
    """The site's models, in the order in which they were added."""
    return _models(connection, select(models).order_by(models.c.id))


def get_model(connection: Connection, model_id: int) -> StoredModel:
    """The site's model with this id."""
    return _models(connection, select(models).where(models.c.id == model_id))[0]


def active_models(connection: Connection) -> dict[str, StoredModel]:
    """The active model by the name of its task."""
    return {stored.task: stored for stored in _models(connection, _ACTIVE)}


def list_activations(connection: Connection, task: str) -> list[Activation]:
    """The activations of one task's models, oldest first."""
    query = _ACTIVATED.with_only_columns(activations).where(models.c.task == task)
    rows = connection.execute(query.order_by(activations.c.id))
    return [Activation(row.model_id, row.at, row.actor) for row in rows]


def count_results(connection: Connection) -> dict[int, int]:
    """How many results each model has a part in, by its id."""
    counts = select(run_models.c.model_id, func.count()).join(
        runs, runs.c.id == run_models.c.run_id
    )
    counts = counts.where(runs.c.status == Status.DONE).group_by(run_models.c.model_id)
    return {row[0]: row[1] for row in connection.execute(counts)}


def add_model(connection: Connection, layout: Layout, model: Model, actor: str) -> StoredModel:
    """Keep a model. Adding the same bytes again changes nothing, except to mend a damaged copy."""
    manifest = model.manifest
    named = select(models).where(
        models.c.name == manifest.name, models.c.version == manifest.version
    )
    known = _models(connection, named)
    if known and known[0].sha256 != model.sha256:
        raise ModelError(
            f"This site already has other bytes as {model.label} (SHA-256 {known[0].sha256[:12]}, "
            f"not {model.sha256[:12]}). A version never changes: give this model a new one."
        )
    _keep_file(layout, model)
    if known:
        return known[0]
    values = {"name": manifest.name, "version": manifest.version, "method": manifest.method}
    values["task"] = task_of(model).name
    new = insert(models).values(
        sha256=model.sha256, added_at=utc_now(), manifest=manifest.to_dict(), **values
    )
    model_id = connection.execute(new).lastrowid
    record_event(connection, "model_added", actor=actor, model_id=model_id, detail=model.label)
    return get_model(connection, model_id)


def activate(connection: Connection, stored: StoredModel, actor: str) -> None:
    """Make a model the active one of its task."""
    connection.execute(insert(activations).values(model_id=stored.id, at=utc_now(), actor=actor))
    record_event(
        connection, "model_activated", actor=actor, model_id=stored.id, detail=stored.label
    )


def open_models(layout: Layout, hashes: Iterable[str]) -> ModelSet:
    """The site's own copies of the models with these hashes. Raises ModelError if one is lost."""
    files = {sha256: read_verified(layout.model(sha256), sha256) for sha256 in hashes}
    if lost := [sha256 for sha256, data in files.items() if data is None]:
        raise ModelError(
            f"The site's copy of the model {lost[0][:12]} is missing or altered. "
            "Restore it from a backup, or add it again with `funduswatch models add`."
        )
    return ModelSet(tuple(read_model(data) for data in files.values() if data))


def _models(connection: Connection, query: Select[Any]) -> list[StoredModel]:
    return [StoredModel(**row) for row in connection.execute(query).mappings()]


def _keep_file(layout: Layout, model: Model) -> None:
    path = layout.model(model.sha256)
    if read_verified(path, model.sha256) is None:
        layout.make_folder(path.parent)
        partial = path.with_suffix(".partial")
        partial.unlink(missing_ok=True)
        write_synced(partial, model.data)
        layout.hand_over(partial)
        partial.replace(path)
        sync_folder(path.parent)
