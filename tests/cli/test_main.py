import subprocess
import sys

from typer.main import get_command

from funduswatch.cli.main import app

HELP_THEN_MODULES = """
import sys
from funduswatch.cli.main import app
try:
    app(["--help"])
finally:
    print(*sys.modules, file=sys.stderr)
"""


def test_help_imports_no_heavy_library():
    done = subprocess.run([sys.executable, "-c", HELP_THEN_MODULES], capture_output=True, text=True)
    assert done.returncode == 0
    for name in get_command(app).commands:
        assert f"\n  {name} " in done.stdout
    heavy = {
        "numpy",
        "numba",
        "cv2",
        "sqlalchemy",
        "pydantic",
        "structlog",
        "flask",
        "rich",
        "pydicom",
    }
    assert heavy.isdisjoint(done.stderr.split())
