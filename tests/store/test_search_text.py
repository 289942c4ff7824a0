import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from funduswatch.store.database import Database
from funduswatch.store.filters import RunFilter, matching_ids
from funduswatch.store.search_text import fold, search_text, search_words
from tests.support.records import add_run

PATIENTS = {
    "9434765919": "Müller^Jörg",
    "401 023 2137": unicodedata.normalize("NFD", "Gómez^Inés"),
    "AB-1001": "O'Brien^Mary-Ann",
    "5919-943-476": "D\N{RIGHT SINGLE QUOTATION MARK}Arcy^Søren",
    "X7": "Łukasz^Weiß",
    "X8": "ΠΑΠΑΣ^Ἑλένη",
}


@pytest.fixture(scope="module")
def connection(tmp_path_factory):
    with Database(tmp_path_factory.mktemp("state"), "create") as database:
        with database.write() as connection:
            for run_id, (patient, name) in enumerate(PATIENTS.items(), 1):
                add_run(connection, run_id, "Room 2/OD.dcm", patient, name)
        with database.read() as connection:
            yield connection


@pytest.mark.parametrize(
    ("patient", "queries"),
    [
        ("9434765919", ["943 476 5919", "943-476-5919", "Muller", "MÜLLER, jorg", "room muller"]),
        ("401 023 2137", ["401 023 2137", "4010232137", "023 2137", "Gómez", "ines gomez"]),
        ("AB-1001", ["ab-1001", "1001", "AB 1001", "ab1001", "ab\N{EN DASH}1001", "mary ann"]),
        ("AB-1001", ["O\N{RIGHT SINGLE QUOTATION MARK}Brien", "O\N{ACUTE ACCENT}Brien", "obrien"]),
        ("5919-943-476", ["d'arcy", "soren", "D'Arcy^Søren"]),
        ("X7", ["lukasz", "WEISS", "\N{FULLWIDTH LATIN CAPITAL LETTER X}7", "luk*weiss"]),
        ("X8", ["παπας", "ελενη"]),
        (None, ["-", "'", "%", "_", "muller gomez", "dcm9434765919"]),
    ],
)
def test_a_patient_is_found_however_the_id_or_name_is_typed(connection, patient, queries):
    for query in queries:
        found = [list(PATIENTS)[n - 1] for n in matching_ids(connection, RunFilter(search=query))]
        assert found == ([patient] if patient else []), query


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text(st.characters(max_codepoint=0x2FFF), max_size=12))
def test_any_name_is_found_by_itself_in_any_unicode_form(name):
    stored = search_text("a.jpg", None, name)
    for form in ("NFC", "NFD", "NFKC"):
        assert fold(unicodedata.normalize(form, name)) == fold(name)
    assert all(word in stored.replace(",", "").replace("^", "") for word in search_words(name))
