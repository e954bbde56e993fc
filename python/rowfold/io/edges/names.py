"""What the names of an edge list's columns say about them."""

import re

from rowfold.io.tables.table import plain_name

# A family is the pattern of a source's name, then > and that of a target's.
_SOURCES, _TARGETS = "sources?|src", "targets?|dst|dest|destination|tgt|trg"
USUAL = f"{_SOURCES}>{_TARGETS} from>to"
MIXED = f"{_SOURCES}|from|origin>{_TARGETS}|to"
# These could also be the names of nodes, or of other columns.
_ONE_KIND = (
    "u>v i>j s>t head>tail start>end parent>child citing>cited sender>receiver|recipient "
    "follower>followee|followed subject>object"
)
# How one name of a pair turns into the other.
_TWINS = (
    *((r"(?<=\D)1(?=(id)?$)", "2"), ("(?<=..)a$", "b"), (r"^a(?=\.)", "b"), ("^from", "to")),
    *(("source", "target"), ("src", "dst"), ("orig(in)?$", "dest")),
)
_AFFIX = "(node|vertex|nid|ids?|idx|index|name)*"
WEIGHTS = ("weight", "weights", "edgeweight", "w", "wt", "rweight")
LIKE_WEIGHTS = ("value", "val", "cost", "strength")
NEVER_ENDS = ("edgeid", "time", "timestamp", "date", "type", "label", "rating", "score")
_RELATIVES = (
    r"(friend|follow|neighbo|manager|boss|parent|child|other|next|related|call|alter|los|col)"
    r"(s|ing|u?r|e[deirs]?|ren|umn)?\b|citing|cite[ds]"
)
_THINGS = "(user|item|movie|product|customer|author|paper|actor|film|book|song|student|course)s?"


def pairs(names: list[str], families: str) -> list[tuple[int, int]]:
    """The columns that have both names of a family, or failing that names like source_id."""
    plain = list(map(plain_name, names))

    def find(pattern: str) -> list[int]:
        exact = [i for i, name in enumerate(plain) if re.fullmatch(pattern, name)]
        near = [
            i for i, name in enumerate(plain) if re.fullmatch(f"{_AFFIX}({pattern}){_AFFIX}", name)
        ]
        return (exact or near)[:2]  # Enough to tell one from several.

    sides = (family.split(">") for family in families.split())
    return [(s, t) for sources, targets in sides for s in find(sources) for t in find(targets)]


def occasional_pairs(names: list[str], more: str = " user>item") -> list[tuple[int, int]]:
    """Such as u and v, protein1 and protein2, from_account and to_account, or a.name and b.name."""
    places = {re.sub("[-_ ]", "", name).lower(): index for index, name in enumerate(names)}
    twins = ((name, re.sub(first, second, name)) for name in places for first, second in _TWINS)
    numbered = [(places[one], places[other]) for one, other in twins if one != other in places]
    return pairs(names, _ONE_KIND + more) or numbered


def is_key(name: str) -> bool:
    """As user_id, userId, a.name and id(a) are."""
    return bool(
        re.fullmatch(r"(?i:.+[._ ](id|name|title|uuid)|\w*id\(\w+\))|.*[a-z]I[dD]|[a-z]id", name)
    )


def are_one_kind(names: list[str]) -> bool | None:
    """Whether two columns' names are those of one kind of node; None if they do not say."""
    one, other = stems = [re.sub(f"{_AFFIX}$", "", plain_name(name)) for name in names]
    is_pair = (
        pairs(names, MIXED)
        or occasional_pairs(names, "")
        or (max(map(len, names)) < 2 and other != "i")
    )
    if (
        is_pair
        or one.endswith(other)
        or other.endswith(one)
        or re.search(_RELATIVES, f"{one} {other}")
    ):
        return True
    return (
        False if all(map(is_key, names)) or all(re.fullmatch(_THINGS, s) for s in stems) else None
    )
