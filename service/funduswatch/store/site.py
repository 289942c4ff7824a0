"""Small values that belong to the site as a whole."""

from typing import Any

from sqlalchemy import Connection, insert, select

from funduswatch.store.schema import site


def read_value(connection: Connection, key: str) -> Any:
    return connection.scalar(select(site.c.value).where(site.c.key == key))


def write_value(connection: Connection, key: str, value: Any) -> None:
    connection.execute(insert(site).prefix_with("OR REPLACE"), {"key": key, "value": value})
