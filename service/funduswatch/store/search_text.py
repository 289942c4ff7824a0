"""Folds names, ids and paths, so that a search finds them however they are typed.

The folded text is stored in `identifiers.search_text`. A change to `fold` therefore needs a
migration that writes that column again.
"""

import re
import unicodedata

# Unicode does not decompose these letters, and keyboards differ in which apostrophe they give.
_PLAIN = str.maketrans(
    {"æ": "ae", "œ": "oe", "þ": "th", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h"}
    | {"\N{LATIN SMALL LETTER DOTLESS I}": "i"}
    | dict.fromkeys("\u02b9\u02bb\u02bc\u2018\u2019\u201b\u2032\u2212")
)
_ASCII_LEFT_OUT = re.compile(r"[\x00-\x20\x7f'`-]")
# Accents, dashes, spaces and invisible characters.
_LEFT_OUT = frozenset(("Mn", "Pd", "Zs", "Zl", "Zp", "Cc", "Cf"))


def fold(text: str) -> str:
    """The text in lower case, without accents, spaces, hyphens and apostrophes."""
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text).casefold().translate(_PLAIN)
        text = "".join(each for each in letters if unicodedata.category(each) not in _LEFT_OUT)
    return _ASCII_LEFT_OUT.sub("", text.lower())


def search_text(path: str, patient_id: str | None, patient_name: str | None) -> str:
    """The three, folded and joined by spaces. One that the path already holds is not repeated."""
    in_path = fold(path)
    others = (fold(text) for text in (patient_id, patient_name) if text)
    return " ".join([in_path, *(text for text in others if text not in in_path)])


def search_words(query: str) -> list[str]:
    """The folded words of a query. Groups of digits, as in 943 476 5919, are one number."""
    words: list[str] = []
    for word in filter(None, map(fold, re.split(r"[\s,^]+", query))):
        if words and word.isdigit() and words[-1].isdigit():
            words[-1] += word
        else:
            words.append(word)
    return words
