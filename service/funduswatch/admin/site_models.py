"""Finding a model by what somebody typed, and keeping the service's models in memory."""

import functools
from collections.abc import Callable

from funduswatch.core.errors import ModelError
from funduswatch.forest.model import ModelSet
from funduswatch.retina.tasks import TASKS, load_model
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
    with database.read() as connection:
        known = registry.list_models(connection)
    if stored := find_stored(known, spec):
        load_model(*registry.open_models(database.layout, [stored.sha256]))
        return stored
    try:
        model = load_model(spec)
    except ModelError as error:
        labels = ", ".join(each.label for each in known) or "none yet"
        raise ModelError(f"{error} This site's own models: {labels}.") from error
    with database.write() as connection:
        return registry.add_model(connection, database.layout, model, actor)


class SiteModels:
    """A task that has no active model gets its default. An upgrade never changes another choice."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.open: Callable[[tuple[str, ...]], ModelSet] = functools.lru_cache(MODELS_KEPT)(
            functools.partial(registry.open_models, database.layout)
        )
        with database.read() as connection:
            active = registry.active_models(connection)
        for task in (task for task in TASKS if task.name not in active):
            default = find_or_add(database, task.methods[0], SERVICE)
            with database.write() as connection:
                if task.name not in registry.active_models(connection):
                    registry.activate(connection, default, SERVICE)

    def choose(self, requested_id: int | None = None) -> ModelSet:
        """The active models, except that a requested one takes the place of its own task's."""
        with self._database.read() as connection:
            chosen = registry.active_models(connection)
            if requested_id is not None:
                requested = registry.get_model(connection, requested_id)
                chosen[requested.task] = requested
        return self.open(tuple(chosen[task.name].sha256 for task in TASKS))
