"""A site's models. Each is kept for good in the state folder, and one of them is active."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Select, func, insert, select

from funduswatch.clock import utc_now
from funduswatch.durable import sync_folder, write_synced
from funduswatch.errors import ModelError
from funduswatch.forest.model import Model, read_model
from funduswatch.store.history import record_event
from funduswatch.store.layout import Layout
from funduswatch.store.originals import read_verified
from funduswatch.store.schema import Status, activations, models, runs

_ACTIVE_ID = select(activations.c.model_id).order_by(activations.c.id.desc()).limit(1)


@dataclass(frozen=True)
class StoredModel:
    id: int
    name: str
    version: str
    sha256: str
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
    """In the order in which they were added."""
    return _models(connection, select(models).order_by(models.c.id))


def get_model(connection: Connection, model_id: int) -> StoredModel:
    return _models(connection, select(models).where(models.c.id == model_id))[0]


def active_model_id(connection: Connection) -> int | None:
    model_id: int | None = connection.scalar(_ACTIVE_ID)
    return model_id


def list_activations(connection: Connection) -> list[Activation]:
    rows = connection.execute(select(activations).order_by(activations.c.id))
    return [Activation(row.model_id, row.at, row.actor) for row in rows]


def count_results(connection: Connection) -> dict[int, int]:
    """By model id."""
    counts = select(runs.c.model_id, func.count()).where(runs.c.status == Status.DONE)
    return {row[0]: row[1] for row in connection.execute(counts.group_by(runs.c.model_id))}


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
    new = insert(models).values(
        sha256=model.sha256, added_at=utc_now(), manifest=manifest.to_dict(), **values
    )
    model_id = connection.execute(new).lastrowid
    record_event(connection, "model_added", actor=actor, model_id=model_id, detail=model.label)
    return get_model(connection, model_id)


def activate(connection: Connection, stored: StoredModel, actor: str) -> None:
    connection.execute(insert(activations).values(model_id=stored.id, at=utc_now(), actor=actor))
    record_event(
        connection, "model_activated", actor=actor, model_id=stored.id, detail=stored.label
    )


def open_model(layout: Layout, stored: StoredModel) -> Model:
    data = read_verified(layout.model(stored.sha256), stored.sha256)
    if data is None:
        raise ModelError(
            f"The site's copy of {stored.label} is missing or altered. "
            "Restore it from a backup, or add it again with `funduswatch models add`."
        )
    return read_model(data)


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
