"""Finding a model by what somebody typed, and keeping the service's models in memory."""

import functools

from funduswatch.errors import ModelError
from funduswatch.forest.model import Model
from funduswatch.store import registry
from funduswatch.store.database import Database
from funduswatch.store.history import SERVICE
from funduswatch.store.registry import StoredModel
from funduswatch.workers.child import MODELS_KEPT


def find_stored(stored: list[StoredModel], spec: str) -> StoredModel | None:
    """`name@version` exactly, or for a bare name the version that the site added last."""
    return next((each for each in reversed(stored) if spec in (each.label, each.name)), None)


def find_or_add(database: Database, spec: str, actor: str) -> StoredModel:
    """The site's own model of that name if it has one, else a shipped model or a file."""
    # Imported here because it loads Numba, which the supervisor otherwise does without.
    from funduswatch.vessels.catalogue import load_model

    with database.read() as connection:
        known = registry.list_models(connection)
    if stored := find_stored(known, spec):
        load_model(registry.open_model(database.layout, stored))
        return stored
    try:
        model = load_model(spec)
    except ModelError as error:
        labels = ", ".join(each.label for each in known) or "none yet"
        raise ModelError(f"{error} This site's own models: {labels}.") from error
    with database.write() as connection:
        return registry.add_model(connection, database.layout, model, actor)


class SiteModels:
    """A site that has no active model gets the default. An upgrade never changes that choice."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.open = functools.lru_cache(MODELS_KEPT)(self._open)
        with database.read() as connection:
            if registry.active_model_id(connection) is not None:
                return
        from funduswatch.vessels.catalogue import DEFAULT_MODEL

        default = find_or_add(database, DEFAULT_MODEL, SERVICE)
        with database.write() as connection:
            if registry.active_model_id(connection) is None:
                registry.activate(connection, default, SERVICE)

    def active_id(self) -> int:
        with self._database.read() as connection:
            model_id = registry.active_model_id(connection)
        assert model_id is not None
        return model_id

    def _open(self, model_id: int) -> Model:
        with self._database.read() as connection:
            stored = registry.get_model(connection, model_id)
        return registry.open_model(self._database.layout, stored)
