import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from funduswatch.admin.units import CLUSTER_DROP_IN, Program, render_config, render_units
from funduswatch.core.mounts import Mount
from funduswatch.core.settings import Settings, SettingsError
from tests.support.machine import need

PROGRAM = Program(Path(sys.executable), (Path("/opt/funduswatch"),))
SITE = Settings(
    incoming=Path("/srv/camera/Bilder für 100%"),
    outbox=Path("/mnt/eye clinic/results"),
    staff_group="eyes",
)


@pytest.fixture
def units(tmp_path):
    need("systemd-analyze")
    for name, text in render_units(SITE, PROGRAM, {}).items():
        (tmp_path / name).write_text(text)
    return tmp_path


def analyze(*arguments):
    return subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)


def test_systemd_accepts_every_unit(units):
    done = analyze("verify", "--recursive-errors=no", *units.iterdir())
    assert (done.returncode, done.stderr) == (0, "")


def test_the_check_notices_a_misspelt_key(units):
    unit = units / "funduswatch.service"
    unit.write_text(unit.read_text().replace("ProtectSystem", "ProtectSystm"))
    assert analyze("verify", "--recursive-errors=no", unit).returncode != 0


@pytest.mark.parametrize("unit", ["", "-review", "-backup", "-health", "-retention", "-verify"])
@pytest.mark.parametrize("share", ["/mnt/nas", "/nas", "/home/nas"])
def test_security_score_is_two_or_lower_wherever_the_share_is(tmp_path, unit, share):
    need("systemd-analyze")
    site = Settings(outbox=Path(share, "results"), backup_folder=Path(share, "backups"))
    mounts = {Path(share): Mount("cifs", is_share=True, is_mounted=True)}
    file = tmp_path / f"funduswatch{unit}.service"
    file.write_text(render_units(site, PROGRAM, mounts)[file.name])
    report = analyze("security", "--offline=true", file).stdout
    assert float(re.search(r"exposure level for \S+: ([\d.]+)", report)[1]) <= 2.0


def test_on_local_disks_the_daemon_is_given_its_own_folders_and_no_more():
    lines = render_units(Settings(staff_group="eyes"), PROGRAM, {})[
        "funduswatch.service"
    ].splitlines()
    assert [line for line in lines if "Paths=" in line] == [
        'ReadWritePaths="-/srv/funduswatch/outbox" "-/var/lib/funduswatch"'
    ]
    assert {"Group=eyes", "ProtectSystem=strict", "ProtectHome=tmpfs", "PrivateTmp=yes"} <= set(
        lines
    )


def test_optional_settings_open_just_what_they_need(tmp_path):
    need("systemd-analyze")
    key = Path("/home/admin/key.pem")
    optional = {
        "processed": Path("/srv/done"),
        "metrics_file": Path("/var/lib/exporter/f.prom"),
        "cluster_scheduler": "tls://scheduler.example:8786",
        "cluster_key_file": key,
    }
    units = render_units(SITE.model_copy(update=optional), PROGRAM, {})
    assert '"-/srv/camera/Bilder für 100%%" "-/srv/done"' in units["funduswatch.service"]
    assert f'BindReadOnlyPaths="-{key}"' in units["funduswatch.service"]
    assert 'status --metrics "/var/lib/exporter/f.prom"' in units["funduswatch-health.service"]
    assert 'ReadWritePaths="-/var/lib/exporter"' in units["funduswatch-health.service"]
    assert "PrivateNetwork=no" in units[CLUSTER_DROP_IN]
    assert CLUSTER_DROP_IN not in render_units(SITE, PROGRAM, {})
    for name, text in units.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    done = analyze("verify", "--recursive-errors=no", *tmp_path.glob("*.service"))
    assert (done.returncode, done.stderr) == (0, "")


def test_folder_name_cannot_add_a_line_to_a_unit():
    with pytest.raises(SettingsError, match="cannot name"):
        render_units(Settings(outbox=Path("/a\nUser=root")), PROGRAM, {})


@settings(derandomize=True, max_examples=50)
@given(st.text(st.characters(exclude_categories=["Cs", "Cc"])))
def test_any_folder_name_survives_in_the_settings_file(name):
    before = '# note\n#state = "/a"\nworkers = 2\n  outbox="/b"\n'
    after = render_config(before, {"state": name, "outbox": name, "incoming": name})
    assert tomllib.loads(after) == {"state": name, "outbox": name, "incoming": name, "workers": 2}
