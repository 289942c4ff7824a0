"""The text of a site's systemd units and settings file, made from the packaged ones."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from funduswatch.admin.sandbox import Access, path_rules
from funduswatch.core.build import packaged_folder
from funduswatch.core.mounts import Mount
from funduswatch.core.settings import Settings, SettingsError
from funduswatch.store.database import DATABASE_SUFFIXES

MAIN_UNIT = "funduswatch.service"
CLUSTER_DROP_IN = "funduswatch.service.d/cluster.conf"
_HEALTH_UNIT = "funduswatch-health.service"
_PACKAGED_PROGRAM = "/opt/funduswatch/bin/funduswatch"
_SANDBOX_HEADING = "# Sandbox."


@dataclass(frozen=True)
class Program:
    """The installed command, and the folders that hold it, its libraries and its Python."""

    command: Path
    folders: tuple[Path, ...]


def render_units(
    settings: Settings, program: Program, mounts: Mapping[Path, Mount]
) -> dict[str, str]:
    """The text of each file for the system's unit folder, by its name there.

    `mounts` holds the machine's shares and removable disks, which the sandbox must allow for.
    """
    folder = packaged_folder("systemd")
    units = {path.name: path.read_text() for path in sorted(folder.glob("funduswatch*"))}
    sandbox = units[MAIN_UNIT][units[MAIN_UNIT].index(_SANDBOX_HEADING) :]

    for name, access in _access_by_unit(settings, program).items():
        text = units[name] if name == MAIN_UNIT else f"{units[name]}\n{sandbox}"
        text = text.replace(_PACKAGED_PROGRAM, _quote(program.command))
        for key, words in path_rules(access, mounts).items():
            # "-" lets a unit start while a folder is missing.
            value = " ".join(word if isinstance(word, str) else _quote(word, "-") for word in words)
            if f"\n{key}=" in text:
                text = _set_line(text, f"{key}=", value)
            elif value:
                text += f"{key}={value}\n"
        units[name] = text
    if settings.metrics_file:
        # Unlike other settings of a unit, a command line expands variables.
        option = f"--metrics {_quote(settings.metrics_file)}".replace("$", "$$")
        units[_HEALTH_UNIT] = units[_HEALTH_UNIT].replace(" status\n", f" status {option}\n")
    if settings.cluster_scheduler:
        units[CLUSTER_DROP_IN] = (folder / "cluster.conf").read_text()
    for name, text in units.items():
        text = _set_line(text, "User=", settings.service_user)
        units[name] = _set_line(text, "Group=", settings.staff_group or settings.service_user)
    return units


def render_config(text: str, values: Mapping[str, object]) -> str:
    """The settings file `text` with these keys set, in place where it already mentions them."""
    for key, value in values.items():
        line = f"{key} = {json.dumps(str(value), ensure_ascii=False)}"
        found = re.search(rf"(?m)^[ \t]*{key}[ \t]*=.*$", text) or re.search(
            rf"(?m)^#{key} =.*$", text
        )
        text = text[: found.start()] + line + text[found.end() :] if found else f"{line}\n{text}"
    return text


def cluster_files(settings: Settings) -> list[Path]:
    """The certificate and key files that the settings name."""
    files = (settings.cluster_ca_file, settings.cluster_cert_file, settings.cluster_key_file)
    return [path for path in files if path]


def _access_by_unit(settings: Settings, program: Program) -> dict[str, Access]:
    state, outbox = settings.state, settings.outbox
    sources = [settings.incoming, *([settings.processed] if settings.processed else [])]
    metrics = [settings.metrics_file.parent] if settings.metrics_file else []
    database = [Path(f"{settings.database}{suffix}") for suffix in DATABASE_SUFFIXES]

    def access(writes: list[Path], reads: list[Path]) -> Access:
        return Access(
            writes=writes,
            reads=[state, outbox, *reads],
            files=[state, *program.folders, *cluster_files(settings)],
            spares=[*sources, settings.backup_folder, *metrics],
        )

    return {
        MAIN_UNIT: access([state, outbox, *(sources if settings.processed else [])], sources),
        "funduswatch-retention.service": access([state, outbox], sources),
        "funduswatch-backup.service": access([state, settings.backup_folder], []),
        "funduswatch-verify.service": access([state], []),
        _HEALTH_UNIT: access(metrics, []),
        "funduswatch-review.service": access([settings.review_token_file.parent, *database], []),
    }


def _set_line(text: str, key: str, value: str) -> str:
    return re.sub(rf"(?m)^{key}.*$", lambda _: key + value, text)


def _quote(path: Path, prefix: str = "") -> str:
    if not str(path).isprintable() or set(str(path)) & set('"\\'):
        raise SettingsError(
            f"A systemd unit cannot name {str(path)!r}. "
            "Use a folder without quotation marks, backslashes or control characters."
        )
    return '"' + prefix + str(path).replace("%", "%%") + '"'
