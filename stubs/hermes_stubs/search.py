"""Ranks tools against a few words, by BM25 over their names, servers and descriptions.

If the caller also has a semantic similarity for each tool, the rank is a weighted sum of the two.
"""

import math
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice, takewhile
from typing import NamedTuple

from hermes_stubs.text import one_line, shorten

_NAME_WEIGHT, _SERVER_WEIGHT = 1.5, 2.0
_SATURATION = 1.2
_PREFIX_WEIGHT = 0.6
_MAX_COMPLETIONS = 50
_MAX_TEXT_LENGTH = 1000
_MAX_SUMMARY_LENGTH = 120
# A match that scores far below the best one shares only a common word with the query.
_MIN_SHARE_OF_BEST = 0.25

_WEIGHT_OF_WORDS = 0.3
# Unrelated texts score about 0.1.
_MIN_SIMILARITY = 0.2
_MIN_SHARE_OF_MOST_SIMILAR = 0.5

_IGNORED_WORDS = {"a", "an", "and", "for", "in", "is", "mcp", "of", "on", "or", "the", "to", "with"}
# These words say little in a query. They match only a tool's name, such as `get_me`, and weakly.
_STOP_WORDS = frozenset(
    """about after again all also am any anything are as at be because been before being both but
    by can could d did do does doing don each few from had has have having he hello help her here
    hey hi him his how i if into it its just know like ll m may me might more most much must my
    myself need no nor not now once only other our ours over own please re s same she should so some
    something such t tell than thank thanks that their them then there these they this those through
    too us ve very want was we were what when where which while who whom why will would you your
    yours""".split()  # noqa: SIM905
)
_STOP_WORD_WEIGHT = 0.1
# Scripts that put no spaces between words are matched a character at a time.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


class Document(NamedTuple):
    """The text by which one tool can be found."""

    name: str
    """The stub name."""
    server: str
    tool: str
    description: str


class Index:
    """A search index over a fixed list of tools."""

    def __init__(self, documents: Iterable[Document]) -> None:
        self._documents = list(documents)
        self._postings: dict[str, dict[int, float]] = defaultdict(dict)
        self._in_names: dict[str, dict[int, float]] = defaultdict(dict)
        self._named: dict[str, list[int]] = defaultdict(list)
        for position, document in enumerate(self._documents):
            for name in (document.name, document.tool, f"{document.server}/{document.tool}"):
                self._named[name].append(position)
            for word in _STOP_WORDS.intersection(words(document.tool)):
                self._in_names[stem(word)][position] = _STOP_WORD_WEIGHT
            for term, weight in _weights(document).items():
                self._postings[term][position] = weight / (weight + _SATURATION)
        self._terms = sorted(self._postings)

    def search(self, query: str, similarities: Sequence[float] = ()) -> list[int]:
        """Return the positions of the matching documents, with the best first.

        `similarities` is empty, or has a score for each document. An empty query matches all.
        """
        query = query.strip()[:_MAX_TEXT_LENGTH]
        if not query:
            return list(range(len(self._documents)))
        scores = self._scores(query)
        best = max(scores.values(), default=0)
        scores = {n: score / best for n, score in scores.items()}
        found = {n for n, score in scores.items() if score >= _MIN_SHARE_OF_BEST}
        if similarities:
            highest = max(*similarities, _MIN_SIMILARITY)
            floor = max(highest * _MIN_SHARE_OF_MOST_SIMILAR, _MIN_SIMILARITY)
            found |= {n for n, each in enumerate(similarities) if each >= floor}
            scale = (1 - _WEIGHT_OF_WORDS) / highest
            scores = {
                n: _WEIGHT_OF_WORDS * scores.get(n, 0) + scale * similarities[n] for n in found
            }
        for position in self._named.get(query, ()):
            scores[position] = math.inf
            found.add(position)
        return sorted(found, key=lambda position: (-scores[position], position))

    def unmatched(self, query: str) -> list[str]:
        """Return the words of the query that no document has."""
        if query.strip() in self._named:
            return []
        wanted = (
            word for word in words(query) if word not in _IGNORED_WORDS and word not in _STOP_WORDS
        )
        whole = {
            word.casefold(): word
            for word in _WORD.findall(query)
            if _CAMEL_CASE_BOUNDARY.search(word)
        }
        known = {w for key in whole if stem(key) in self._postings for w in words(whole[key])}
        return [w for w in dict.fromkeys(wanted) if w not in known and not self._matches(stem(w))]

    def _scores(self, query: str) -> dict[int, float]:
        scores: dict[int, float] = defaultdict(float)
        stop_words = {stem(word) for word in words(query) if word in _STOP_WORDS}
        wanted = terms(query)
        has_only_stop_words = stop_words.issuperset(wanted)
        for term in dict.fromkeys(wanted):
            is_minor = term in stop_words and not has_only_stop_words
            matches = self._in_names.get(term, {}) if is_minor else self._matches(term)
            rarity = math.log(
                1 + (len(self._documents) - len(matches) + 0.5) / (len(matches) + 0.5)
            )
            for position, strength in matches.items():
                scores[position] += rarity * strength
        return scores

    def _matches(self, term: str) -> dict[int, float]:
        """Return each document's score for a term. A word that only starts with it counts less."""
        found = dict(self._postings.get(term, {}))
        if len(term) >= 3:
            later = islice(self._terms, bisect_left(self._terms, term), None)
            for word in islice(takewhile(lambda w: w.startswith(term), later), _MAX_COMPLETIONS):
                for position, strength in self._postings[word].items():
                    found[position] = max(found.get(position, 0), strength * _PREFIX_WEIGHT)
        return found


def passage(server: str, tool: str, description: str) -> str:
    """Return the text of a tool that an embedding model reads."""
    names = " ".join(words(f"{server} {tool}"[:_MAX_TEXT_LENGTH]))
    return f"{names}: {description.strip()[:_MAX_TEXT_LENGTH]}"


def summary(description: str) -> str:
    """Return the first sentence of a description's first line."""
    line = description.strip()[:_MAX_TEXT_LENGTH].partition("\n")[0]
    return shorten(one_line(re.split(r"(?<=[.!?]) (?=[A-Z])", line)[0]), _MAX_SUMMARY_LENGTH)


def words(text: str) -> list[str]:
    """Split text into words: `getHTTPStatus_code` gives get, http, status and code."""
    return _WORD.findall(_CAMEL_CASE_BOUNDARY.sub(" ", text).casefold())


@lru_cache(50_000)
def stem(word: str) -> str:
    """Remove a common ending, so that `branches` matches `branch`."""
    return re.sub(r"(?<=\w{3})(ies|ing|ed|es|(?<!s)s|e|y)$", "", word)


def terms(text: str) -> list[str]:
    """Return the stems by which a text is indexed or searched."""
    # A word in camel case also counts as a whole, so that `GitHub` matches `github`.
    whole = [word.casefold() for word in _WORD.findall(text) if _CAMEL_CASE_BOUNDARY.search(word)]
    return [stem(word) for word in words(text) + whole if word not in _IGNORED_WORDS]


def _weights(document: Document) -> dict[str, float]:
    """Return each term's weight. A word counts less in a long text than in a short one."""
    weights: dict[str, float] = defaultdict(float)
    for text, weight, usual_length in (
        (document.tool, _NAME_WEIGHT, 3),
        (document.server, _SERVER_WEIGHT, 1),
        (document.description, 1.0, 15),
    ):
        found = terms(text[:_MAX_TEXT_LENGTH])
        for term, count in Counter(found).items():
            weights[term] += count * weight / (0.5 + 0.5 * len(found) / usual_length)
    return weights
