import subprocess
import sys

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
    assert "Usage" in done.stdout
    heavy = {"numpy", "numba", "cv2", "sqlalchemy", "pydantic", "structlog", "flask", "pydicom"}
    assert heavy.isdisjoint(done.stderr.split())
