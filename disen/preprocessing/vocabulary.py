"""Binary features from a text column: one for each category or for each word."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from .._utils.errors import InputError
from .._utils.state import State, StateReader
from .._utils.validation import format_preview
from ..graph import CSRArray

MISSING = r"(?i:|na|n/a|<na>|nan|nat|null|none|\\N|\?|-|\.|#n/a|#[a-z/0]+[!?])"
# A column with at most this many distinct values is categorical, even if they are phrases.
MAX_PHRASE_CATEGORIES = 100
MAX_TERMS = 20_000
# A column without a known term is an error if that is this unlikely by chance.
MISMATCH_PROBABILITY = 0.01
TOKEN = re.compile(r"\w+")
SEPARATOR = re.compile(r"[\s,;|]")
# One or two letters, except for the word "no".
SHORT_VALUE = re.compile(r"(?![nN][oO])[^\W\d_]{1,2}")
INTEGER = re.compile(r"^(-?)0*(\d+?)(?:\.0+)?$")
ZERO_DECIMALS = re.compile(r"^(-?\d+)\.0+$")
# `str.lower` maps these depending on the context, or to two characters.
SIMPLE_LOWERCASE = str.maketrans("\u03a3\u0130", "\u03c3i")


class TextVocabulary(NamedTuple):
    """The `terms` of `column`: its words if `is_tokenized`, or else its categories."""

    column: str
    is_tokenized: bool
    terms: list[str]
    is_case_sensitive: bool  # for values of one or two characters, such as Aa and aa
    unknown_rate: float  # the fraction of the fitted words or values that are no term

    def transform(self, strings: Sequence[str]) -> CSRArray:
        """Return a binary matrix of shape (len(strings), len(terms))."""
        normalized = {s: normalize_term(s, self.is_case_sensitive) for s in set(strings)}
        if self.is_tokenized:
            vectorizer = CountVectorizer(
                token_pattern=TOKEN.pattern, vocabulary=self.terms, binary=True
            )
            counts = vectorizer.transform(map(normalized.__getitem__, strings))
            return sparse.csr_array(counts, dtype=float)
        indices = {term: index for index, term in enumerate(self.terms)}
        # Spreadsheets and pandas rewrite the category 01 as 1 or as 1.0.
        for index, term in enumerate(self.terms):
            indices.setdefault(INTEGER.sub(r"\1\2", term), index)
        codes_by_string = {
            string: indices.get(term, indices.get(INTEGER.sub(r"\1\2", term), -1))
            for string, term in normalized.items()
        }
        codes = np.fromiter(map(codes_by_string.__getitem__, strings), np.intp)
        rows, shape = np.flatnonzero(codes >= 0), (len(codes), len(self.terms))
        return sparse.csr_array((np.ones(len(rows)), (rows, codes[rows])), shape)

    def check_unknown_values(
        self, strings: Sequence[str], encoded: CSRArray, source: str
    ) -> tuple[int, str]:
        """Return the count of the `strings` without a term, and a message about them.

        Raise if no string has a term, unless that was likely in the fitted data too.
        """
        unmatched = Counter(compress(strings, np.diff(encoded.indptr) == 0))
        unknown = [value for value in unmatched if not re.fullmatch(MISSING, value)]
        count, values = sum(unmatched[value] for value in unknown), format_preview(unknown)
        if encoded.nnz == 0 and self.unknown_rate**count < MISMATCH_PROBABILITY:
            raise InputError(
                f"The model knows no value in column {self.column!r} of {source}: "
                f"{values}. Write them as in the fitted table, or empty the fields."
            )
        return count, (
            f"Unknown to the model in column {self.column}, so treated as missing: {values}"
        )

    def state_dict(self) -> State:
        keys = ("column", "is_tokenized", "terms", "is_case_sensitive", "unknown_rate")
        return dict(zip(keys, self, strict=True))

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            terms = reader.read_list("terms", str)
            reader.check("terms", len(set(terms)) == len(terms) > 0, "be distinct")
            return cls(
                reader.read("column", str),
                reader.read_flag("is_tokenized"),
                terms,
                reader.read_flag("is_case_sensitive"),
                reader.read_number("unknown_rate", 0, 1),
            )


def normalize_term(string: str, is_case_sensitive: bool = False) -> str:
    """Remove differences in case, in Unicode form and in trailing periods."""
    if is_case_sensitive and SHORT_VALUE.fullmatch(string):
        return string
    string = unicodedata.normalize("NFKC", string).translate(SIMPLE_LOWERCASE)
    return string.lower().rstrip(".")


def fit_vocabulary(
    column: str, strings: Sequence[str], *, is_categorical: bool
) -> TextVocabulary:
    """Select the most frequent terms. `is_categorical` turns tokenization off."""
    string_counts = Counter(strings)
    short = list(filter(SHORT_VALUE.fullmatch, string_counts))
    is_case_sensitive = len({normalize_term(value) for value in short}) < len(short)
    counts: Counter[str] = Counter()
    for string, count in string_counts.items():
        if term := ZERO_DECIMALS.sub(r"\1", normalize_term(string, is_case_sensitive)):
            counts[term] += count
    n_phrases = sum(count for term, count in counts.items() if SEPARATOR.search(term))
    is_tokenized = (
        not is_categorical
        and len(counts) > min(MAX_PHRASE_CATEGORIES, counts.total() / 2)
        and n_phrases > counts.total() / 4
    )
    if is_tokenized:
        phrases, counts = counts, Counter()
        for phrase in phrases.elements():
            counts.update(set(TOKEN.findall(phrase.lower())))
    # A term that occurs in one row cannot generalize to another.
    repeated = sorted((-count, term) for term, count in counts.items() if count > 1)
    terms = sorted(term for _, term in repeated[:MAX_TERMS])
    unknown_rate = 1 - sum(counts[term] for term in terms) / max(counts.total(), 1)
    return TextVocabulary(column, is_tokenized, terms, is_case_sensitive, unknown_rate)
