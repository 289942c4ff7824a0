"""The hashes of files that were erased on request, which are not taken in again by themselves."""

import hashlib
from collections.abc import Iterable

from sqlalchemy import Connection, bindparam, delete, select

from funduswatch.analysis.naming import Identity
from funduswatch.store.schema import forgotten_hashes

_CHECK = select(forgotten_hashes.c.patient_check).where(
    forgotten_hashes.c.sha256 == bindparam("sha256")
)


def bar(connection: Connection, hashes: Iterable[str], patient_id: str | None) -> None:
    """Refuse these bytes under any name, unless a run that is not forgotten has them too.

    `patient_id` is given if a whole patient was erased, rather than single files.
    """
    query = """
        INSERT OR REPLACE INTO forgotten_hashes SELECT ?1, ?2 WHERE NOT EXISTS (
            SELECT 1 FROM runs WHERE source_sha256 = ?1 AND status != 'forgotten'
                AND reason IS NOT 'erased_before'
        )
    """
    for sha256 in hashes:
        connection.exec_driver_sql(query, (sha256, _check(sha256, patient_id)))


def lift_bar(connection: Connection, sha256: str) -> None:
    connection.execute(delete(forgotten_hashes).where(forgotten_hashes.c.sha256 == sha256))


def is_barred(connection: Connection, sha256: str | None) -> bool:
    return connection.execute(_CHECK, {"sha256": sha256}).first() is not None


def is_erased_patient(connection: Connection, sha256: str, identity: Identity) -> bool:
    """Whether barred bytes have come back under the patient who was erased with them.

    Then their name must not be recorded again. Under any other, staff expect a result.
    """
    check = connection.scalar(_CHECK, {"sha256": sha256})
    if check is None:
        return identity.patient_id_source == "dicom"
    return bool(check) and check == _check(sha256, identity.patient_id)


def _check(sha256: str, patient_id: str | None) -> str:
    return hashlib.sha256(f"{sha256} {patient_id}".encode()).hexdigest()[:3] if patient_id else ""
