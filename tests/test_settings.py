import re
import tomllib
from pathlib import Path

import pytest

from funduswatch.core import settings as module
from funduswatch.core.build import packaged_folder
from funduswatch.core.settings import Settings, SettingsError, load_settings


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "SYSTEM_CONFIG", tmp_path / "system.toml")
    return tmp_path / "site.toml"


def test_flags_override_variables_which_override_the_file(config, monkeypatch):
    config.write_text('log_level = "debug"\nlog_format = "json"\nstate = "/a"\noutbox = "/a2"')
    monkeypatch.setenv("FUNDUSWATCH_LOG_LEVEL", "error")
    monkeypatch.setenv("FUNDUSWATCH_STATE", "/b")
    settings = load_settings(config, state=Path("/c"), outbox=None)
    assert (settings.log_format, settings.log_level) == ("json", "error")
    assert (settings.state, settings.outbox) == (Path("/c"), Path("/a2"))


def test_root_flag_overrides_the_files_folders(config, tmp_path):
    config.write_text('state = "/a"')
    settings = load_settings(config, tmp_path)
    assert settings.incoming == tmp_path / "incoming"
    assert settings.database == tmp_path / "state/funduswatch.db"


def test_relative_paths_start_at_the_file(config):
    config.write_text('root = "clinic"\noutbox = "../results"')
    settings = load_settings(config)
    assert settings.state == config.parent / "clinic/state"
    assert settings.outbox == config.parent.parent / "results"


def test_system_file_is_read_only_without_a_root(config, tmp_path):
    module.SYSTEM_CONFIG.write_text('log_level = "debug"')
    assert load_settings().log_level == "debug"
    assert load_settings(root=tmp_path).log_level == "info"


def test_file_saved_by_notepad_is_read(config):
    config.write_bytes('\ufeffincoming = "/srv/Augenärzte"\r\n'.encode())
    assert load_settings(config).incoming == Path("/srv/Augenärzte")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'incomming = "/a"', r"'incomming' in .*site.toml. Did you mean incoming\?"),
        (b'[folders]\nincoming = "/a"', "'folders'"),
        (b'log_level = "loud"', "log_level = 'loud' in .*site.toml"),
        (b'incoming = ""', "incoming .* must be a path"),
        (b"keep_results_days = true", "keep_results_days = True .* not true or false"),
        (b'micrometres_per_pixel = { "4x4" = true }', "not true or false"),
        (b"keep_results_days = 99999999", "less than or equal to 365000"),
        (b"incomplete_seconds = 1e30", "less than or equal to"),
        (b"incoming = 3", "incoming .* must be a path"),
        (b"\nincoming = /a", "not valid TOML.*line 2"),
        ('state = "/a"'.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_bad_file_is_refused_with_the_cause(config, content, message):
    config.write_bytes(content)
    with pytest.raises(SettingsError, match=message):
        load_settings(config)


def test_missing_file_is_an_error(config):
    with pytest.raises(SettingsError, match="No such file"):
        load_settings(config)


def test_unknown_variable_is_named(config, monkeypatch):
    monkeypatch.setenv("FUNDUSWATCH_LOGLEVEL", "debug")
    with pytest.raises(SettingsError, match=r"FUNDUSWATCH_LOGLEVEL.*FUNDUSWATCH_LOG_LEVEL"):
        load_settings()


def test_shipped_file_shows_every_setting_with_its_default():
    text = (packaged_folder("config") / "funduswatch.toml").read_text()
    assert tomllib.loads(text) == {}
    shown = tomllib.loads(re.sub(r"^#(?=\w+ = )", "", text, flags=re.MULTILINE))
    assert set(shown) == set(Settings.model_fields)
    # TOML has no null, so a setting that is off by default shows an example instead.
    defaults = {key: value for key, value in shown.items() if getattr(Settings(), key) is not None}
    assert Settings(**defaults) == Settings()
