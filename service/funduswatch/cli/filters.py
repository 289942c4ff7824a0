"""The options that pick runs, shared by every command that works on a part of the records."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from funduswatch.store.filters import RunFilter

_OPTIONS = {
    "since": ("WHEN", "Arrived on or after: 2027-01-31, 2027-01-31T14:00, today, yesterday, 7d."),
    "until": ("WHEN", "Arrived up to this time, or to the end of this day."),
    "taken_since": ("DAY", "Taken on or after this day. Leaves out unknown dates."),
    "taken_until": ("DAY", "Taken on or before this day. Leaves out unknown dates."),
    "status": ("STATUS", "Such as done, or rejected,failed."),
    "patient": ("ID", "The patient's whole id."),
    "issuer": ("NAME", "Who gave the patient that id: the whole name, or '' for none."),
    "eye": ("L|R", "The eye."),
    "camera": ("TEXT", "Part of the camera's name."),
    "model": ("MODEL", "The model that made the result: a name, or name@version."),
    "flag": ("FLAG", "A quality flag such as too_dark, or any."),
    "name": ("TEXT", "Part of the file's path; * stands for any text."),
    "search": ("WORDS", "Parts of a patient's name or id, or of the path, however typed."),
}


def with_filters(model_option: str = "--model") -> Callable[[Callable[..., None]], Any]:
    """Give a command the filter options in place of its parameter `wanted`, a `RunFilter`."""

    def option(key: str, metavar: str, text: str) -> inspect.Parameter:
        spelling = model_option if key == "model" else f"--{key.replace('_', '-')}"
        declared = typer.Option(spelling, metavar=metavar, help=text)
        kind = Annotated[list[str] | None, declared]
        return inspect.Parameter(
            f"filter_{key}", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind
        )

    def decorate(command: Callable[..., None]) -> Any:
        @functools.wraps(command)
        def run(**given: Any) -> None:
            wanted = _read_filter({key: given.pop(f"filter_{key}") for key in _OPTIONS})
            command(wanted=wanted, **given)

        own = [p for p in inspect.signature(command).parameters.values() if p.name != "wanted"]
        parameters = [*own, *(option(key, *about) for key, about in _OPTIONS.items())]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        vars(run)["__signature__"] = inspect.Signature(parameters)
        return run

    return decorate


def _read_filter(given: dict[str, list[str] | None]) -> "RunFilter":
    from funduswatch.admin.filters import parse_filter

    for key, values in given.items():
        if values and len(values) > 1 and key != "status":
            raise typer.BadParameter(f"give the {key} filter only once")
    return parse_filter({key: ",".join(values) for key, values in given.items() if values})
