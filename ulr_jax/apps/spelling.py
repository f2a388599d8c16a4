"""How names are normalised, paired up and compared as text."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

WINDOW = 200
"""Among names with one last word, each meets at most so many that follow it alphabetically."""
_NEXT_IN_ORDER = 2


def words_of(name: Any) -> list[str]:
    """Lower-case words without accents, in any script. "Doe, Jo" reads as "Jo Doe"."""
    text = unicodedata.normalize("NFKD", str(name).casefold())
    text = "".join(char for char in text if not unicodedata.category(char).startswith("M"))
    family, _, given = re.sub(r"[,\s]+(jr|sr)\b\.?", "", text).partition(",")
    return re.findall(r"[^\W_]+", f"{given} {family}") or [str(name)]


def name_parts(names: pd.Index) -> pd.DataFrame:
    """A row for each name, with the forms of it that are compared."""
    rows = [
        (" ".join(w), w[0], w[-1], w[0][:1], "".join(w[:-1]), "".join(p[:1] for p in w[1:-1]))
        for w in map(words_of, names)
    ]
    columns = ["whole", "first", "last", "initial", "given", "middle"]
    parts = pd.DataFrame(rows, columns=columns, dtype=object)
    for part in ("first", "given", "middle"):
        parts[f"{part} length"] = parts[part].map(len)
    for name, key in {"namesakes": ["last"], "close namesakes": ["initial", "last"]}.items():
        parts[name] = parts.groupby(key)["whole"].transform("size")
    return parts


def candidate_pairs(parts: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Positions a < b of names that share a last word, or that are alphabetical neighbours."""
    count, found = len(parts), [np.zeros(0, np.int64)]
    block = pd.factorize(parts["last"])[0]
    alphabetical = np.argsort(parts["whole"].to_numpy(), kind="stable")
    passes = ((block, WINDOW), (pd.factorize(parts["initial"])[0], _NEXT_IN_ORDER))
    for key, window in passes:
        order = alphabetical[np.argsort(key[alphabetical], kind="stable")]
        places = np.arange(count)
        for gap in range(1, window + 1):
            places = places[places + gap < count]
            places = places[key[order[places]] == key[order[places + gap]]]
            a, b = order[places].astype(np.int64), order[places + gap].astype(np.int64)
            found.append(np.minimum(a, b) * count + np.maximum(a, b))
    return np.divmod(np.unique(np.concatenate(found)), count)


def spelling_features(parts: pd.DataFrame, a: np.ndarray, b: np.ndarray) -> dict[str, np.ndarray]:
    """Named columns for the pairs (a, b); each is the same for (b, a)."""
    try:
        from rapidfuzz import distance, process
    except ImportError as error:
        raise ImportError("alias detection needs the apps extra: pip install rapidfuzz") from error

    def sides(part: str) -> tuple[np.ndarray, np.ndarray]:
        return parts[part].to_numpy()[a], parts[part].to_numpy()[b]

    def compare(part: str, scorer: Any) -> np.ndarray:
        return process.cpdist(*sides(part), scorer=scorer)

    def equal(part: str) -> np.ndarray:
        return np.equal(*sides(part))

    def shorter(part: str) -> np.ndarray:
        return np.minimum(*sides(f"{part} length"))

    def rarity(part: str) -> np.ndarray:
        return 1 / np.sqrt(np.maximum(*sides(part)))

    jaro_winkler, same_last = distance.JaroWinkler.similarity, equal("last")
    prefix = compare("first", distance.Prefix.similarity) == shorter("first")
    return {
        "Levenshtein": compare("whole", distance.Levenshtein.normalized_similarity),
        "Jaro-Winkler": compare("whole", jaro_winkler),
        "same last word": same_last,
        "last word, Jaro-Winkler": compare("last", jaro_winkler),
        "first word, Jaro-Winkler": compare("first", jaro_winkler),
        "same initial": equal("initial"),
        "same first word": equal("first"),
        "first word is a prefix": prefix,
        "first word is a letter": shorter("first") == 1,
        "same given names": equal("given"),
        "given names abbreviate": compare("given", distance.LCSseq.similarity) == shorter("given"),
        "middle initials agree": (shorter("middle") > 0) & equal("middle"),
        "middle initials differ": compare("middle", distance.Prefix.similarity) < shorter("middle"),
        "rarity of the last word": same_last * rarity("namesakes"),
        "rarity of initial and last word": same_last * prefix * rarity("close namesakes"),
    }
