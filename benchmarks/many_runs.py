"""Grows a real database to any size, by copying its first run under invented names and times."""

import sqlite3
from contextlib import closing
from pathlib import Path

from funduswatch.store.search_text import search_text

CAMERAS = 5

# Run i. Primes spread its traits independently of each other. Times run up to now. Each patient
# has three visits of four photographs, and one in five has an issuer. The first 1,000 get copies of
# a real comparison, if there is one. There are no vessel maps, which would take 20 GB.
_GROW = """
CREATE TEMP TABLE made AS
WITH RECURSIVE counter(i) AS (SELECT :first UNION ALL SELECT i + 1 FROM counter WHERE i < :count)
SELECT i, i * 7919 % 101 AS fate, i * 104729 % 103 AS quality, i * 31 % 107 % {cameras} AS camera,
       i / 4 % (:count / 12 + 1) * 15485863 % 9999991 AS patient,
       strftime('%Y-%m-%dT%H:%M:%fZ', julianday('now') - 1.0 * :days * (:count - i) / :count) AS at
FROM counter;

INSERT INTO runs (id, arrival_id, status, reason, source_sha256, source_bytes, model_id, cache_key,
                  mask_sha256, camera, eye, flags, received_at, finished_at, taken_at)
SELECT i, i,
       CASE WHEN fate < 2 THEN 'rejected' WHEN fate < 5 THEN 'skipped' ELSE 'done' END,
       CASE WHEN fate < 2 THEN 'not_fundus' WHEN fate < 5 THEN 'document' END,
       lower(hex(randomblob(32))), real.source_bytes, real.model_id, real.cache_key,
       iif(fate < 5, NULL, lower(hex(randomblob(32)))),
       iif(fate < 5, NULL, 'Fundus camera, room ' || (made.camera + 1)), iif(i % 2, 'L', 'R'),
       iif(fate < 5, NULL, iif(quality < 3 + 2 * made.camera, 'blurred_or_hazy', '')), at, at,
       iif(quality % 10, substr(at, 1, 19), NULL)
FROM made, runs real WHERE real.id = 1;

INSERT INTO identifiers (run_id, source_path, result_dir, patient_id, patient_issuer, patient_name,
                         dicom, taken_at_source, search_text)
SELECT i, path, iif(fate < 5, NULL, path || '_20270102-141649_' || i), 'P' || patient,
       iif(patient % 5, NULL, 'North'), name,
       iif(camera < 2, json_object('uids', hex(randomblob(200))), NULL),
       iif(quality % 10, 'exif', NULL), search_text(path, 'P' || patient, name)
FROM (SELECT *, printf('%s/P%d_%s_%s_%03d.jpg', date(at), patient, strftime('%Y%m%d%H%M%S', at),
                       iif(i % 2, 'OS', 'OD'), i % 1000) AS path,
             iif(camera < 2, 'Surname' || patient || '^Given', NULL) AS name FROM made);

INSERT INTO results (run_id, measurements, metadata, states_date)
SELECT i, measurements, metadata, states_date
FROM made CROSS JOIN results WHERE run_id = 1 AND fate >= 5;

INSERT INTO run_models
SELECT i, model_id FROM made CROSS JOIN run_models WHERE run_id = 1 AND fate >= 5;

INSERT INTO outputs
SELECT i, name, sha256, size_bytes FROM made CROSS JOIN outputs WHERE run_id = 1 AND fate >= 5;

INSERT INTO attempts (run_id, number, started_at, finished_at, outcome)
SELECT i, 1, at, at, 'done' FROM made;

INSERT INTO events (at, actor, kind, run_id)
SELECT at, 'service', column1, i FROM made CROSS JOIN (VALUES ('arrived'), ('done'));

INSERT INTO comparisons (run_id, other_run_id, same_eye, detail)
SELECT a.i, b.id, same_eye, detail
FROM made a CROSS JOIN runs b CROSS JOIN (SELECT * FROM comparisons LIMIT 1)
WHERE a.i / 4 % (:count / 12 + 1) < 1000 AND a.fate >= 5 AND +b.status = 'done'
    AND b.id IN (iif(a.i % 4 < 2, a.i + 2, 0), a.i + 4 * (:count / 12 + 1));

INSERT INTO users (name, added_at) SELECT 'grader', min(at) FROM made;

INSERT INTO sign_offs (id, run_id, user_id, decision, at, event_id)
SELECT i, i, (SELECT max(id) FROM users), iif(quality < 3, 'retake', 'accepted'), at, 1
FROM made WHERE fate >= 70;

UPDATE runs SET sign_off_id = id WHERE id IN (SELECT run_id FROM sign_offs);

INSERT INTO notes (run_id, user_id, at, text)
SELECT run_id, user_id, at, 'The patient blinked' FROM sign_offs WHERE decision = 'retake';
"""


def grow(database: Path, count: int, days: int) -> None:
    """Add runs up to the id `count`, spread over the last `days`. Run 1 must be done."""
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        connection.create_function("search_text", 3, search_text)
        first = connection.execute("SELECT max(id) + 1 FROM runs").fetchone()[0]
        connection.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -500000;BEGIN"
        )
        for statement in _GROW.format(cameras=CAMERAS).split(";\n")[:-1]:
            connection.execute(statement, {"first": first, "count": count, "days": days})
        connection.commit()
        connection.execute("PRAGMA journal_mode = WAL")
