import re
from pathlib import Path

from typer.testing import CliRunner

from funduswatch.cli.main import app


def test_demo_makes_three_overlays_and_leaves_a_sites_folders_alone(tmp_path):
    elsewhere = {"FUNDUSWATCH_PROCESSED": str(tmp_path / "site")}
    done = CliRunner().invoke(app, ["demo", "--root", str(tmp_path / "demo")], env=elsewhere)
    assert done.exit_code == 0, done.output
    overlays = [Path(line) for line in re.findall(r"(?m)^/.*overlay.jpg$", done.output)]
    assert {path.parent.name[:10] for path in overlays} == {
        "retina.jpg",
        "retina.ppm",
        "retina.dcm",
    }
    assert all(path.is_file() for path in overlays)
    assert not (tmp_path / "site").exists()


def test_demo_does_not_put_its_sample_among_real_files(tmp_path):
    (tmp_path / "incoming").mkdir()
    done = CliRunner().invoke(app, ["demo", "--root", str(tmp_path)])
    assert (done.exit_code, list((tmp_path / "incoming").iterdir())) == (1, [])
