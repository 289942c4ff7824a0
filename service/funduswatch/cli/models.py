"""`funduswatch models`: list, show, add and activate."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from funduswatch.cli.options import ConfigOption, RootOption, open_database, settings_from
from funduswatch.cli.printing import print_table
from funduswatch.core.errors import ModelError

if TYPE_CHECKING:
    from funduswatch.store.database import Database

app = typer.Typer(name="models")

Spec = Annotated[str, typer.Argument(metavar="MODEL", help="A name, name@version or a model file.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.callback(invoke_without_command=True)
def models(
    context: typer.Context,
    config: ConfigOption = None,
    root: RootOption = None,
    as_json: JsonOption = False,
) -> None:
    """List, show, add and activate the site's models."""
    context.obj = config, root  # They count both before and after the subcommand.
    if context.invoked_subcommand is None:
        list_models(context, as_json=as_json)


@app.command("list")
def list_models(
    context: typer.Context,
    config: ConfigOption = None,
    root: RootOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the site's models, and those that ship with this release."""
    from funduswatch.admin.formatting import local_time

    rows = _catalogue(_state(context, config, root))
    if as_json:
        typer.echo(json.dumps(rows, indent=2))
        return
    print_table(
        [
            (
                "*" if row["active"] else "",
                row["model"],
                row["method"],
                row["sha256"][:12],
                f"{row['results']:,}",
                local_time(row["added_at"], "%Y-%m-%d") or "not added",
                "shipped" if row["shipped"] else "",
            )
            for row in rows
        ],
        ["", "Model", "Method", "SHA-256", "Results", "Added", ""],
    )
    has_active = any(row["active"] for row in rows)
    typer.echo(
        "* active" if has_active else "None is active yet: the first start takes the default."
    )


@app.command()
def show(
    context: typer.Context,
    spec: Spec,
    config: ConfigOption = None,
    root: RootOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a model's manifest, and when the site made it active."""
    from funduswatch.admin.formatting import local_time
    from funduswatch.admin.site_models import find_stored
    from funduswatch.retina.tasks import load_model
    from funduswatch.store import registry

    stored, activations = None, []
    if database := _open_if_there(_state(context, config, root)):
        with database, database.read() as connection:
            stored = find_stored(registry.list_models(connection), spec)
            activations = registry.list_activations(connection, stored.task if stored else "")
    if stored:
        manifest, sha256 = stored.manifest, stored.sha256
    else:
        model = load_model(spec)
        manifest, sha256 = model.manifest.to_dict(), model.sha256
    own = [each for each in activations if stored and each.model_id == stored.id]
    if as_json:
        history = [{"at": each.at, "actor": each.actor} for each in own]
        typer.echo(
            json.dumps({"sha256": sha256, "activations": history, "manifest": manifest}, indent=2)
        )
        return
    rows = [
        ("Model", f"{manifest['name']}@{manifest['version']}"),
        ("Active", "yes" if own and own[-1] is activations[-1] else "no"),
        ("File's SHA-256", sha256),
        *((key.capitalize(), manifest[key]) for key in ("method", "threshold", "seed")),
    ]
    rows += [
        (
            "Trained on",
            f"{data['name']}, {len(data['image_sha256'])} images "
            f"({data['licence']}): {data['credit']}",
        )
        for data in manifest["training_data"]
    ]
    rows += [("Score", f"{key} = {value:.4f}") for key, value in manifest["scores"].items()]
    rows += [("Parameter", f"{key} = {value}") for key, value in manifest["parameters"].items()]
    rows += [("Activated", f"{local_time(each.at)} by {each.actor}") for each in own]
    print_table(rows)


@app.command()
def add(
    context: typer.Context, spec: Spec, config: ConfigOption = None, root: RootOption = None
) -> None:
    """Keep a model file, or a shipped model, in the state folder. It does not become active."""
    from funduswatch.retina.tasks import load_model
    from funduswatch.store import registry
    from funduswatch.store.history import operator

    model = load_model(spec)
    with open_database(_state(context, config, root), "create") as database, database.write() as db:
        registry.add_model(db, database.layout, model, operator())
    typer.echo(f"The site has {model.label}. To use it: funduswatch models activate {model.label}")


@app.command()
def activate(
    context: typer.Context, spec: Spec, config: ConfigOption = None, root: RootOption = None
) -> None:
    """Use a model from the next image on, adding it first if need be."""

    with open_database(_state(context, config, root), "create") as database:
        _activate(database, spec)


@app.command()
def rollback(
    context: typer.Context,
    task: Annotated[str, typer.Argument(help="The model's task.")] = "vessels",
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Go back to the model that was active before the present one."""
    from funduswatch.store import registry

    with open_database(_state(context, config, root)) as database:
        with database.read() as connection:
            activations = registry.list_activations(connection, task)
            if len(activations) < 2:
                raise ModelError(f"No other model has been active for {task!r} at this site.")
            previous = registry.get_model(connection, activations[-2].model_id)
        _activate(database, previous.label)


def _activate(database: "Database", spec: str) -> None:
    from funduswatch.admin.site_models import find_or_add
    from funduswatch.store import registry
    from funduswatch.store.history import operator

    stored = find_or_add(database, spec, operator())
    with database.write() as connection:
        if is_new := stored not in registry.active_models(connection).values():
            registry.activate(connection, stored, operator())
    typer.echo(
        f"{stored.label} is {'active from the next image on' if is_new else 'already active'}."
    )


def _state(context: typer.Context, config: Path | None, root: Path | None) -> Path:

    return settings_from(config or context.obj[0], root or context.obj[1]).state


def _open_if_there(state: Path) -> "Database | None":
    from funduswatch.store.layout import Layout

    return (
        open_database(state, "read")
        if Layout(state).has_database or Layout(state).has_been_used
        else None
    )


def _catalogue(state: Path) -> list[dict[str, Any]]:
    from funduswatch.forest.model import read_model
    from funduswatch.retina.tasks import shipped_models, task_of
    from funduswatch.store import registry

    rows: dict[str, dict[str, Any]] = {}
    if database := _open_if_there(state):
        with database, database.read() as connection:
            active, counts = registry.active_models(connection), registry.count_results(connection)
            for each in registry.list_models(connection):
                rows[each.sha256] = {
                    "model": each.label,
                    "method": each.method,
                    "task": each.task,
                    "active": each in active.values(),
                    "results": counts.get(each.id, 0),
                    "added_at": each.added_at,
                    "shipped": False,
                }
    for path in shipped_models():
        model = read_model(path.read_bytes())
        new: dict[str, Any] = {"model": model.label, "method": model.manifest.method}
        new |= {"task": task_of(model).name, "active": False, "results": 0, "added_at": None}
        rows.setdefault(model.sha256, new)["shipped"] = True
    return [row | {"sha256": sha256} for sha256, row in rows.items()]
