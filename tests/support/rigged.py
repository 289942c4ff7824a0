"""`funduswatch` with a worker function that misbehaves on cue. Run it with `python -m`.

Workers import the main module again, so they get the same stand-in. It is also far quicker than
the real one, which suits tests that are about files and faults rather than pictures. A cue is a
word in a file's last bytes. With RIG_CURED naming a file that exists, cues are ignored.
"""

import hashlib
import os
import sys
import time
import types
from pathlib import Path

from funduswatch.cli.main import app
from funduswatch.core.reasons import Reason
from funduswatch.measures.catalogue import Measurements
from funduswatch.measures.flags import Quality
from funduswatch.pipeline.metadata import (
    ImageMetadata,
    ModelMetadata,
    Refusal,
    Result,
    ResultMetadata,
)
from funduswatch.retina.tasks import task_of


def process_image(data, models, options):
    cue = b"" if Path(os.environ.get("RIG_CURED", "/absent")).exists() else data[-40:]
    if b"CRASH" in cue:
        os.write(2, b"a decoder's last words about Prufling")
        os.abort()
    if b"HANG" in cue:
        time.sleep(3600)
    if b"GREED" in cue:
        bytearray(64 << 30)
    if b"RAISE" in cue:
        raise ValueError(data[-40:].decode("latin-1"))
    if b"SLOW" in cue:
        time.sleep(0.3)
    if not data.startswith(b"\xff\xd8"):
        return Refusal(Reason.OTHER_FILE if data else Reason.EMPTY)
    if b"\xff\xd9#" not in data:
        return Refusal(Reason.INCOMPLETE)
    files = {"mask.png": hashlib.sha256(data).digest(), "overlay.jpg": data[::-1]}
    used = {task_of(model).name: ModelMetadata.of(model) for model in models}
    metadata = ResultMetadata(
        image=ImageMetadata("JPEG", "rigged", 400, 400, 8, False),
        camera=None,
        dicom=None,
        camera_model=None,
        exif_time=None,
        model=used["vessels"],
        models=used,
        software={},
        settings=options.to_dict(),
        field_px=1,
        vessel_px=1,
        quality=Quality((), {}),
        measurements=Measurements(**dict.fromkeys(Measurements.__dataclass_fields__, 1)),
        outputs={name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
        timings_ms={},
    )
    return Result(files, metadata)


def rig():
    stand_in = types.ModuleType("funduswatch.pipeline.worker")
    stand_in.process_image, stand_in.warm_up = process_image, lambda _model: None
    sys.modules[stand_in.__name__] = stand_in


if __name__ in ("__main__", "__mp_main__"):
    rig()
if __name__ == "__main__":
    app()
