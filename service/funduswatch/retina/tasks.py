"""The tasks that models perform, and how a model is found by its name or file.

A task is a package with a module `task` that follows `TaskCode`, and a folder `models` with the
files that ship for it. Importing this module loads none of them.
"""

import importlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from funduswatch.core.errors import ModelError
from funduswatch.forest.model import MAX_BYTES, SUFFIX, Model, ModelSet, read_model

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from funduswatch.retina.field import Field

VESSELS = "vessels"
LANDMARKS = "landmarks"
ARTERY_VEIN = "artery_vein"
ModelSpec = str | Path | Model | None


class TaskCode(Protocol):
    """What the pipeline asks of a task. A prediction is any value that the task likes."""

    def prepare(self, model: Model) -> object:
        """Check a model's arrays and pack them for the kernels, or raise `ModelError`."""

    def warm_up(self, model: Model) -> None:
        """Compile or load every kernel that the model needs."""

    def predict(
        self, rgb: "NDArray[np.uint8]", field: "Field", model: Model, earlier: Mapping[str, Any]
    ) -> Any:
        """`rgb` is (H, W, 3). `earlier` has the predictions of the tasks before it, by name."""

    def from_mask(self, mask: "NDArray[Any]", field: "Field") -> Any:
        """The prediction that stands for a given (H, W) mask."""

    def planes(self, prediction: Any) -> "dict[str, NDArray[Any]]":
        """(H, W) arrays by name. Each becomes NAME.png in the result folder."""

    def describe(self, prediction: Any) -> dict[str, Any]:
        """Keys for `result.json`, in JSON's own types."""


@dataclass(frozen=True)
class Task:
    name: str
    package: str
    methods: tuple[str, ...]
    """The `method` of each kind of model file that performs it. The first is the default model."""

    @property
    def code(self) -> TaskCode:
        return cast(TaskCode, importlib.import_module(f"{self.package}.task"))


# In the order in which they run.
TASKS = [
    Task(VESSELS, "funduswatch.retina.vessels", ("cascade", "icf", "gabor")),
    Task(LANDMARKS, "funduswatch.retina.landmarks", ("landmarks",)),
    Task(ARTERY_VEIN, "funduswatch.retina.artery_vein", ("artery_vein",)),
]


def task_of(model: Model) -> Task:
    """The task that a model performs, which follows from its method."""
    for task in TASKS:
        if model.manifest.method in task.methods:
            return task
    raise ModelError(
        f"The model uses the method {model.manifest.method!r}, which this release does not have. "
        "Upgrade funduswatch to use it."
    )


def shipped_models() -> list[Path]:
    """The package's model files, each named `name@version.fwm`, with later versions last."""
    folders = [Path(importlib.import_module(task.package).__path__[0], "models") for task in TASKS]
    return sorted(
        (path for folder in folders for path in folder.glob(f"*{SUFFIX}")),
        key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(9), path.stem),
    )


def load_model(spec: ModelSpec = None) -> Model:
    """Open and check `name`, `name@version` or a file. None gives the default for vessels."""
    model = (
        spec if isinstance(spec, Model) else _open(TASKS[0].methods[0] if spec is None else spec)
    )
    task_of(model).code.prepare(model)
    return model


def load_vessel_model(spec: ModelSpec = None) -> Model:
    """As `load_model`, but raise `ModelError` for a model of another task."""
    if task_of(model := load_model(spec)).name != VESSELS:
        raise ModelError(f"{model.label} is no vessel model.")
    return model


def load_models(spec: ModelSpec = None) -> ModelSet:
    """Each task's default model, except that the model `spec` takes the place of its own task's."""
    chosen = load_model(spec)
    models = (chosen if task is task_of(chosen) else load_model(task.methods[0]) for task in TASKS)
    return ModelSet(tuple(models))


def _open(spec: str | Path) -> Model:
    shipped = shipped_models()
    named = [path for path in shipped if spec in (path.stem, path.stem.partition("@")[0])]
    path = named[-1] if named else Path(spec)
    if not path.is_file():
        labels = ", ".join(path.stem for path in shipped)
        raise ModelError(f"There is no model {str(spec)!r}. Give a model file, or one of {labels}.")
    status = path.stat()
    if status.st_size > MAX_BYTES:
        raise ModelError(f"{path} is larger than a model can be ({MAX_BYTES // 2**20} MiB).")
    return _read(path.resolve(), (status.st_ino, status.st_ctime_ns, status.st_size))


@lru_cache(maxsize=8)
def _read(path: Path, _identity: tuple[int, ...]) -> Model:
    return read_model(path.read_bytes())
