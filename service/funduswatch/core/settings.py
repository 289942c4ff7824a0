"""Settings: a TOML file, overridden by `FUNDUSWATCH_*` variables, overridden by flags."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    PositiveInt,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)
from pydantic_settings import SettingsError as VariableError

from funduswatch.core.errors import RefusedError
from funduswatch.core.orientation import Orientation

SYSTEM_CONFIG = Path("/etc/funduswatch/funduswatch.toml")
PREFIX = "FUNDUSWATCH_"
_BELOW_ROOT = {
    "incoming": "incoming",
    "outbox": "outbox",
    "state": "state",
    "backup_folder": "backups",
}

AccountName = Annotated[str, Field(pattern=r"^\w[\w.@-]*$")]
# The upper limits keep any date that follows from a period within the calendar.
Seconds = Annotated[float, Field(le=1_000_000)]
Days = Annotated[int, Field(ge=1, le=365_000)]
ImageSize = Annotated[str, Field(pattern=r"^[1-9]\d*x[1-9]\d*$")]


def _pattern_with(*groups: str) -> AfterValidator:
    """Accept a regular expression that has one of these named groups."""

    def check(pattern: str) -> str:
        try:
            names = re.compile(pattern).groupindex
        except re.error as error:
            raise ValueError(f"not a regular expression ({error})") from None
        if not names.keys() & groups:
            raise ValueError("needs a group " + " or ".join(f"(?P<{name}>...)" for name in groups))
        return pattern

    return AfterValidator(check)


EyePatterns = tuple[Annotated[str, _pattern_with("left", "right")], ...]
IdPatterns = tuple[Annotated[str, _pattern_with("id")], ...]
DatePatterns = tuple[Annotated[str, *map(_pattern_with, ("year", "month", "day"))], ...]
Scales = dict[ImageSize, Annotated[float, Field(ge=0.5, le=100, strict=True)]]
Name = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True, min_length=1, max_length=128, pattern=r"^[^\x00-\x1f]*$"
    ),
]


class CameraSettings(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    """For the files below one folder. Whatever is None is the site's."""

    name: Name | None = None
    patient_issuer: Name | None = None
    orientation: Orientation = Orientation.UPRIGHT
    micrometres_per_pixel: Scales | None = None
    skip_patterns: tuple[str, ...] | None = None
    eye_patterns: EyePatterns | None = None
    patient_id_patterns: IdPatterns | None = None
    taken_at_patterns: DatePatterns | None = None


class SettingsError(RefusedError):
    """A setting is unknown or has a value that cannot be used."""


class Settings(BaseSettings):
    """Every setting. `config/funduswatch.toml` explains each one and shows its default."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, extra="forbid", frozen=True, allow_inf_nan=False
    )

    # Folders
    incoming: Path = Path("/srv/funduswatch/incoming")
    outbox: Path = Path("/srv/funduswatch/outbox")
    state: Path = Path("/var/lib/funduswatch")

    # Intake and workers
    processed: Path | None = None
    settle_seconds: Seconds = Field(default=1.0, ge=0)
    scan_seconds: Seconds = Field(default=2.0, gt=0)
    scan_cpu_percent: float = Field(default=3.0, gt=0, le=50)
    incomplete_seconds: Seconds = Field(default=600.0, gt=0)
    stall_seconds: Seconds = Field(default=20.0, gt=0)
    min_free_mb: int = Field(default=1024, ge=0)
    workers: int = Field(default=0, ge=0, le=256)
    job_seconds: Seconds = Field(default=120.0, gt=0)
    worker_memory_mb: int = Field(default=4096, ge=256)
    max_attempts: int = Field(default=3, ge=1, le=20)
    retry_seconds: float = Field(default=5.0, ge=0, le=3600)

    # Analysis
    skip_patterns: tuple[str, ...] = ()
    eye_patterns: EyePatterns | None = None
    patient_id_patterns: IdPatterns = ()
    taken_at_patterns: DatePatterns = ()
    micrometres_per_pixel: Scales = Field(default={})
    dicom_output: bool = True

    # Cluster
    cluster_scheduler: Annotated[str, Field(pattern=r"^tls://\S+$")] | None = None
    cluster_ca_file: Path | None = None
    cluster_cert_file: Path | None = None
    cluster_key_file: Path | None = None

    # Accounts
    service_user: AccountName = "funduswatch"
    staff_group: AccountName | None = None
    auditor_group: AccountName = "funduswatch-audit"

    # Monitoring, backup and retention
    metrics_file: Path | None = None
    backlog_warning_minutes: float = Field(default=60, gt=0)
    backup_folder: Path = Path("/var/backups/funduswatch")
    backups_kept: PositiveInt = 7
    keep_originals_days: Days | None = None
    keep_results_days: Days | None = None
    keep_identities_days: Days | None = None

    # Review page
    review_address: str = "127.0.0.1"
    review_port: Annotated[int, Field(ge=0, le=65535)] = 8750
    review_hosts: tuple[str, ...] = ()
    review_needs_token: bool = True

    # Logs
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "json", "console"] = "auto"

    # Cameras, by their folder below `incoming`
    cameras: dict[str, CameraSettings] = Field(default={})

    @field_validator("cameras")
    @classmethod
    def _check_folders(cls, cameras: dict[str, CameraSettings]) -> dict[str, CameraSettings]:
        """Spell each folder with forward slashes, and none at its end."""
        spelled: dict[str, CameraSettings] = {}
        for typed, camera in cameras.items():
            folder = PureWindowsPath(typed)
            if folder.anchor or not folder.parts or ".." in folder.parts:
                raise ValueError(f'{typed!r} must be a folder below incoming, such as "room1"')
            if folder in map(PureWindowsPath, spelled):
                raise ValueError(f"the folder {typed!r} is given twice")
            spelled[folder.as_posix()] = camera
        return spelled

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_switch_as_number(cls, value: object, field: ValidationInfo) -> object:
        """Python counts true as 1, so `keep_results_days = true` would mean one day."""
        parts = value.values() if isinstance(value, dict) else [value]
        is_switch = cls.model_fields[str(field.field_name)].annotation is bool
        if not is_switch and any(isinstance(part, bool) for part in parts):
            raise ValueError("takes a value, not true or false. For the default, remove the line")
        return value

    @property
    def database(self) -> Path:
        return self.state / "funduswatch.db"

    @property
    def review_token_file(self) -> Path:
        return self.state / "review" / "token"

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Use only the arguments. `load_settings` merges the sources, to name one at fault."""
        return (init_settings,)


def load_settings(config: Path | None = None, root: Path | None = None, **flags: Any) -> Settings:
    """Merge the file, the environment and the flags. A flag that is None was not given.

    With neither a file nor a root, the installed service's file is read if there is one.
    """
    variables = _read_variables()
    if config is None and os.environ.get(f"{PREFIX}CONFIG"):
        config = Path(os.environ[f"{PREFIX}CONFIG"])
    if config is None and root is None and "root" not in variables and SYSTEM_CONFIG.exists():
        config = SYSTEM_CONFIG

    given = {key: value for key, value in {"root": root, **flags}.items() if value is not None}
    layers = [("the environment", variables, Path()), ("the command line", given, Path())]
    if config is not None:
        layers.insert(0, (str(config), _read_file(config), config.parent))

    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for origin, layer, base in layers:
        placed = _place_paths(layer, base, origin)
        values |= placed
        origins |= dict.fromkeys(placed, origin)
    try:
        return Settings(**values)
    except ValidationError as error:
        raise SettingsError(_explain(error, origins)) from None


def _read_file(config: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(config.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"Cannot read the settings in {config}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{config} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{config} is not valid TOML: {error}.") from None
    _refuse_unknown(values, ["root", *Settings.model_fields], str(config))
    return values


def _read_variables() -> dict[str, Any]:
    known = [PREFIX + key.upper() for key in ("config", "root", *Settings.model_fields)]
    ours = [name for name in os.environ if name.startswith(PREFIX)]
    _refuse_unknown(ours, known, "the environment")
    try:
        values = EnvSettingsSource(Settings)()
    except VariableError as error:
        raise SettingsError(f"A {PREFIX}* list or table must be JSON: {error}.") from None
    if root := os.environ.get(f"{PREFIX}ROOT"):
        values["root"] = root
    return values


def _refuse_unknown(keys: Iterable[str], known: list[str], origin: str) -> None:
    problems = []
    for key in keys:
        if key not in known:
            hint = "".join(
                f" Did you mean {near}?" for near in difflib.get_close_matches(key, known, n=1)
            )
            problems.append(f"Unknown setting {key!r} in {origin}.{hint}")
    if problems:
        raise SettingsError("\n".join(problems))


def _place_paths(layer: Mapping[str, Any], base: Path, origin: str) -> dict[str, Any]:
    """Make one source's paths absolute, and turn its `root` into the folders it leaves unset."""
    values = dict(layer)
    for key, value in layer.items():
        if _is_path(key):
            if not isinstance(value, str | Path) or not str(value).strip():
                raise SettingsError(f"Setting {key} in {origin}: must be a path, not {value!r}.")
            # Not resolve(): that would touch the share, and a hung share blocks.
            values[key] = Path(os.path.abspath(base / Path(value).expanduser()))  # noqa: PTH100
    if root := values.pop("root", None):
        return {key: root / name for key, name in _BELOW_ROOT.items()} | values
    return values


def _is_path(key: str) -> bool:
    field = Settings.model_fields.get(key)
    kind = field.annotation if field else None
    return key == "root" or Path in (kind, *get_args(kind))


def _explain(error: ValidationError, origins: Mapping[str, str]) -> str:
    lines = []
    for problem in error.errors():
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            message = (
                f"a camera has only {', '.join(CameraSettings.model_fields)}. "
                "The site's own settings must stand above the first [cameras] heading"
            )
        if problem["loc"]:
            key = ".".join(map(str, problem["loc"]))
            origin = origins.get(str(problem["loc"][0]), "the defaults")
            value = "" if key == "cameras" else f" = {problem['input']!r}"
            message = f"Setting {key}{value} in {origin}: {message}."
        lines.append(message)
    return "\n".join(lines)
