"""Accounts, and a browser's part in the page's forms for tests that need no real one."""

import re
import sqlite3
from contextlib import closing, contextmanager
from datetime import datetime, timedelta
from html import unescape

from argon2 import PasswordHasher

from funduswatch.store import accounts
from funduswatch.store.database import Database
from funduswatch.web.server import create_app

PASSWORD = "blue dot on the fovea"


class Clock:
    def __init__(self):
        self.now = datetime.now().astimezone()

    def __call__(self):
        return self.now

    def advance(self, **span):
        self.now += timedelta(**span)


def cheapen_hashes(monkeypatch):
    monkeypatch.setattr(accounts, "_HASHER", PasswordHasher(1, 8, 1))


@contextmanager
def write_lock(clinic):
    with closing(sqlite3.connect(clinic.settings.database, isolation_level=None)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        yield


def add_user(clinic, name="ann", full_name="Dr Ann Example"):
    clinic.run("users", "add", name, "--full-name", full_name, typed=f"{PASSWORD}\n")


@contextmanager
def review_app(clinic, *clock):
    with Database(clinic.settings.state, "read") as database:
        yield create_app(clinic.settings, database, *clock)


def hidden_fields(answer):
    found = re.findall(r'<input type="hidden" name="(\w+)"(?: value="(.*?)")?>', answer.text)
    return {name: unescape(value) for name, value in found}


def sign_in(client, name="ann", password=PASSWORD):
    form = hidden_fields(client.get("/sign-in"))
    return client.post("/sign-in", data=form | {"name": name, "password": password})


def signed_in(app, name="ann"):
    client = app.test_client()
    assert sign_in(client, name).status_code == 303
    return client


def sign_in_browser(page, name="ann", password=PASSWORD):
    """Fill in the sign-in form that a Playwright page shows."""
    page.get_by_label("Name", exact=True).fill(name)
    page.get_by_label("Password").fill(password)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def events(clinic, *kinds):
    """The history's events of these kinds, as (actor, kind, run id)."""
    rows = clinic.query("SELECT actor, kind, run_id FROM history ORDER BY event_id")
    return [tuple(row.values()) for row in rows if row["kind"] in kinds]
