"""The people who may sign in to the review page, and their passwords.

Auditors can read the table. So a password is first keyed with a secret that they cannot read, and
then hashed with Argon2id: a hash without the key is no use for guessing.
"""

import hashlib
import hmac
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from argon2 import PasswordHasher
from argon2.exceptions import InvalidHashError, VerificationError
from sqlalchemy import Connection, insert, select, update

from funduswatch.core.clock import utc_now
from funduswatch.core.errors import RefusedError
from funduswatch.store.history import SERVICE, record_event
from funduswatch.store.layout import Layout
from funduswatch.store.page_state import FOLDER, read_secret
from funduswatch.store.schema import users
from funduswatch.store.site import read_value, write_value

# The history's actors for somebody with the site's token, and for somebody on an open page.
TOKEN, ANONYMOUS = "token", "anonymous"
PASSWORD_CHARACTERS = range(12, 257)

_RESERVED = (TOKEN, ANONYMOUS, SERVICE, "root", "funduswatch")
_NAME = re.compile(r"[a-z0-9][a-z0-9._@-]{0,63}")
_MAX_FULL_NAME_CHARACTERS = 100
_KEY_FILE = FOLDER / "key"
_KEY_SHA256 = "password_key_sha256"
_HASHER = PasswordHasher()


@dataclass(frozen=True)
class Account:
    id: int
    name: str
    """What the user signs in with, and the actor in the history."""
    full_name: str
    password_hash: str | None = field(repr=False)
    """None once the account is removed. Its row stays, since its sign-offs do."""
    added_at: str

    @property
    def stamp(self) -> str:
        """A text that changes with each new password, and on removal."""
        return hashlib.sha256((self.password_hash or "").encode()).hexdigest()


def account_name(typed: str) -> str:
    """A name as it is stored. Case and outer spaces do not count."""
    return typed.strip().lower()


def find_account(connection: Connection, name: str) -> Account | None:
    """The account with this stored name, unless it was removed."""
    account = _find(connection, name)
    return account if account and account.password_hash else None


def require_account(connection: Connection, name: str) -> Account:
    """The same, but raises RefusedError if there is none."""
    if not (account := find_account(connection, name)):
        raise RefusedError(f"There is no account {name!r}. `funduswatch users list` shows them.")
    return account


def list_accounts(connection: Connection) -> list[Account]:
    """The accounts that can sign in, by name."""
    query = select(users).where(users.c.password_hash.is_not(None)).order_by(users.c.name)
    return [Account(**row) for row in connection.execute(query).mappings()]


def check_new_account(connection: Connection, name: str, full_name: str) -> None:
    """Raise RefusedError if an account cannot be added under these names."""
    if not _NAME.fullmatch(name):
        raise RefusedError(
            "An account's name has up to 64 letters a to z, digits and the signs . _ - @, "
            "and starts with a letter or digit."
        )
    if name in _RESERVED:
        raise RefusedError(f"The history uses the name {name!r} already. Choose another.")
    if not (0 < len(full_name) <= _MAX_FULL_NAME_CHARACTERS and full_name.isprintable()):
        raise RefusedError(
            f"A full name is one line of 1 to {_MAX_FULL_NAME_CHARACTERS} characters."
        )
    if (known := _find(connection, name)) and known.password_hash:
        raise RefusedError(f"There is an account {name!r} already.")
    if known and known.full_name != full_name:
        raise RefusedError(
            f"The history knows {name!r} as {known.full_name!r}. Give that full name to bring "
            "the account back, or choose another name for another person."
        )


def add_account(
    connection: Connection, layout: Layout, name: str, full_name: str, password: str, actor: str
) -> None:
    """Add an account, or bring a removed one back."""
    check_new_account(connection, name, full_name)
    if not _find(connection, name):
        added = {"name": name, "full_name": full_name, "added_at": utc_now()}
        connection.execute(insert(users), added)
    _store_hash(connection, name, _new_hash(connection, layout, name, password))
    record_event(connection, "account_added", actor=actor, detail=f"{name}: {full_name}")


def set_password(
    connection: Connection, layout: Layout, name: str, password: str, actor: str
) -> None:
    """Replace an account's password, which ends its sign-ins."""
    require_account(connection, name)
    _store_hash(connection, name, _new_hash(connection, layout, name, password))
    record_event(connection, "password_changed", actor=actor, detail=name)


def remove_account(connection: Connection, name: str, actor: str) -> None:
    """End an account and its sign-ins. What it signed keeps its name."""
    require_account(connection, name)
    _store_hash(connection, name, None)
    record_event(connection, "account_removed", actor=actor, detail=name)


def is_password(account: Account | None, key: bytes, password: str) -> bool:
    """Whether this is the account's password. It takes as long if there is no such account."""
    if not (account and account.password_hash):
        _HASHER.hash(_keyed(key, password))
        return False
    try:
        return _HASHER.verify(account.password_hash, _keyed(key, password))
    except (VerificationError, InvalidHashError):
        return False


def site_key(layout: Layout) -> bytes:
    """The secret behind passwords and cookies, which is made on first use."""
    return read_secret(layout, layout.state / _KEY_FILE).encode()


def key_files(connection: Connection) -> Iterator[tuple[Path, str]]:
    """For a backup: the key's path in the state folder and its SHA-256, if passwords need it."""
    if sha256 := read_value(connection, _KEY_SHA256):
        yield _KEY_FILE, sha256


def _find(connection: Connection, name: str) -> Account | None:
    if not _NAME.fullmatch(name):
        return None
    row = connection.execute(select(users).where(users.c.name == name)).mappings().first()
    return Account(**row) if row else None


def _new_hash(connection: Connection, layout: Layout, name: str, password: str) -> str:
    if len(password) not in PASSWORD_CHARACTERS:
        least, most = PASSWORD_CHARACTERS[0], PASSWORD_CHARACTERS[-1]
        raise RefusedError(f"A password has {least} to {most} characters. A few words will do.")
    if not password.isprintable():
        raise RefusedError("A password cannot hold a tab, a control character or invalid UTF-8.")
    if len(set(password.lower().replace(name, ""))) < 5:
        raise RefusedError("That password is too easy to guess. A few words will do.")
    key = site_key(layout)
    key_sha256 = hashlib.sha256((layout.state / _KEY_FILE).read_bytes()).hexdigest()
    write_value(connection, _KEY_SHA256, key_sha256)
    return _HASHER.hash(_keyed(key, password))


def _keyed(key: bytes, password: str) -> bytes:
    """Keyboards differ in how they compose an accent, so the text is normalised."""
    return hmac.digest(
        key, f"password {unicodedata.normalize('NFKC', password)}".encode(), "sha256"
    )


def _store_hash(connection: Connection, name: str, password_hash: str | None) -> None:
    connection.execute(update(users).where(users.c.name == name), {"password_hash": password_hash})
