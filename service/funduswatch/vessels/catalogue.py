"""Find a model by name among those that ship with the package, or open a model file."""

import re
from functools import lru_cache
from pathlib import Path

from funduswatch.errors import ModelError
from funduswatch.forest.model import MAX_BYTES, SUFFIX, Model, read_model
from funduswatch.vessels.methods import prepare

DEFAULT_MODEL = "cascade"

_FOLDER = Path(__file__).with_name("models")


def shipped_models() -> list[Path]:
    """The package's model files, each named `name@version.fwm`, with later versions last."""
    return sorted(
        _FOLDER.glob(f"*{SUFFIX}"),
        key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(9), path.stem),
    )


def load_model(spec: str | Path | Model | None = None) -> Model:
    """Return a checked model, given `name`, `name@version`, a file, or None for the default."""
    model = spec if isinstance(spec, Model) else _open(DEFAULT_MODEL if spec is None else spec)
    prepare(model)
    return model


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


@lru_cache(maxsize=4)
def _read(path: Path, _identity: tuple[int, ...]) -> Model:
    return read_model(path.read_bytes())
