"""Retinal vessel segmentation for fundus photographs.

result = funduswatch.segment("eye.jpg")    # .mask, .probability, .fov
result = funduswatch.analyse("eye.dcm")    # the same, and .anatomy, .quality, .measurements
rows = funduswatch.analyse_many("study/")  # one for each file, for pandas.DataFrame
"""

import importlib
from typing import TYPE_CHECKING, Any

from funduswatch.core.build import BUILD
from funduswatch.core.errors import FunduswatchError, ImageRefusedError, ModelError
from funduswatch.core.reasons import Reason

if TYPE_CHECKING:
    from funduswatch.library.analysis import Analysis, analyse, segment
    from funduswatch.library.many import analyse_many

__version__ = BUILD
__all__ = [
    "Analysis",
    "FunduswatchError",
    "ImageRefusedError",
    "ModelError",
    "Reason",
    "analyse",
    "analyse_many",
    "segment",
]


def __getattr__(name: str) -> Any:
    """Load NumPy, Numba and OpenCV on first use, so that `funduswatch --help` need not wait."""
    if name in __all__:
        module = "many" if name == "analyse_many" else "analysis"
        return getattr(importlib.import_module(f"funduswatch.library.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
