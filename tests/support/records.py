"""Rows put straight into a real database, for tests that need more runs than pictures."""

from sqlalchemy import insert

from funduswatch.store.schema import identifiers, models, runs
from funduswatch.store.search_text import search_text


def add_model(connection, name, version):
    model = {"name": name, "version": version, "sha256": name + version, "method": name}
    model["task"] = "vessels"
    added = connection.execute(insert(models), model | {"added_at": "2027", "manifest": {}})
    return added.inserted_primary_key.id


def add_run(
    connection,
    run_id,
    source_path="eye.jpg",
    patient_id=None,
    patient_name=None,
    issuer=None,
    **run,
):
    usual = {"arrival_id": run_id, "status": "done", "received_at": "2027-01-02T12:00:00.000Z"}
    usual["is_current"] = run.get("arrival_id", run_id) == run_id
    connection.execute(insert(runs), usual | run | {"id": run_id})
    identity = {"source_path": source_path, "patient_id": patient_id, "patient_name": patient_name}
    identity |= {"search_text": search_text(*identity.values()), "patient_issuer": issuer}
    connection.execute(insert(identifiers), identity | {"run_id": run_id})
