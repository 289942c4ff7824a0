"""Retinal vessel segmentation for fundus photographs.

result = funduswatch.segment("eye.jpg")    # .mask, .probability, .fov
result = funduswatch.analyse("eye.dcm")    # the same, and .anatomy, .quality, .measurements
rows = funduswatch.analyse_many("study/")  # one for each file, for pandas.DataFrame
found = funduswatch.compare("2025.jpg", "2026.jpg")  # .same_eye, .map_points(xy), .changes
"""

import importlib
from typing import TYPE_CHECKING, Any

from funduswatch.core.build import BUILD
from funduswatch.core.errors import FunduswatchError, ImageRefusedError, ModelError
from funduswatch.core.reasons import Reason

if TYPE_CHECKING:
    from funduswatch.library.analysis import Analysis, analyse, segment
    from funduswatch.library.comparison import compare
    from funduswatch.library.many import analyse_many
    from funduswatch.pipeline.comparison import Comparison, NotAlignedError

__version__ = BUILD
__all__ = [
    "Analysis",
    "Comparison",
    "FunduswatchError",
    "ImageRefusedError",
    "ModelError",
    "NotAlignedError",
    "Reason",
    "analyse",
    "analyse_many",
    "compare",
    "segment",
]
_MODULES = {
    "Analysis": "library.analysis",
    "Comparison": "pipeline.comparison",
    "NotAlignedError": "pipeline.comparison",
    "analyse": "library.analysis",
    "analyse_many": "library.many",
    "compare": "library.comparison",
    "segment": "library.analysis",
}


def __getattr__(name: str) -> Any:
    """Load NumPy, Numba and OpenCV on first use, so that `funduswatch --help` need not wait."""
    if name in _MODULES:
        return getattr(importlib.import_module(f"funduswatch.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
