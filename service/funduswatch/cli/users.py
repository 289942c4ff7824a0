"""`funduswatch users`: the accounts of the review page."""

import sys
from typing import Annotated

import typer

from funduswatch.cli.options import ConfigOption, RootOption, open_database, settings_from
from funduswatch.cli.printing import print_table

app = typer.Typer(
    name="users", help="Add, list and remove the review page's accounts.", no_args_is_help=True
)

Name = Annotated[str, typer.Argument(metavar="NAME", help="What the user signs in with.")]


@app.command()
def add(
    name: Name,
    full_name: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="What sign-offs and notes show. Default: NAME."),
    ] = None,
    config: ConfigOption = None,
    root: RootOption = None,
) -> None:
    """Add an account. The password is asked for, or read from standard input."""
    from funduswatch.store import accounts
    from funduswatch.store.history import operator

    name = accounts.account_name(name)
    full_name = name if full_name is None else " ".join(full_name.split())
    with open_database(settings_from(config, root).state) as database:
        with database.read() as connection:
            accounts.check_new_account(connection, name, full_name)
        secret = _ask_password()
        with database.write() as connection:
            accounts.add_account(connection, database.layout, name, full_name, secret, operator())
    typer.echo(f"Added {name}, who can now sign in to the review page.")


@app.command()
def password(name: Name, config: ConfigOption = None, root: RootOption = None) -> None:
    """Give an account a new password, and sign it out everywhere."""
    from funduswatch.store import accounts
    from funduswatch.store.history import operator

    name = accounts.account_name(name)
    with open_database(settings_from(config, root).state) as database:
        with database.read() as connection:
            accounts.require_account(connection, name)
        secret = _ask_password()
        with database.write() as connection:
            accounts.set_password(connection, database.layout, name, secret, operator())
    typer.echo(f"{name} has a new password, and is signed out everywhere.")


@app.command()
def remove(name: Name, config: ConfigOption = None, root: RootOption = None) -> None:
    """Remove an account, and sign it out everywhere. Its sign-offs and notes stay."""
    from funduswatch.store import accounts
    from funduswatch.store.history import operator

    name = accounts.account_name(name)
    with open_database(settings_from(config, root).state) as database, database.write() as records:
        accounts.remove_account(records, name, operator())
    typer.echo(f"Removed {name}.")


@app.command("list")
def list_users(config: ConfigOption = None, root: RootOption = None) -> None:
    """List the accounts."""
    from funduswatch.admin.formatting import local_time
    from funduswatch.store.accounts import list_accounts

    state = settings_from(config, root).state
    with open_database(state, "read") as database, database.read() as connection:
        found = list_accounts(connection)
    if found:
        rows = [(each.name, local_time(each.added_at), each.full_name) for each in found]
        print_table(rows, ("Name", "Added", "Full name"))
    else:
        typer.echo("There are no accounts. Add one with `funduswatch users add NAME`.")


def _ask_password() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True))
    return sys.stdin.buffer.readline(4096).decode(errors="surrogateescape").rstrip("\r\n")
