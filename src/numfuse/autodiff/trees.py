"""Arguments and results as their leaves, and the nested tuples, lists and dicts that hold those."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from numfuse.nested import is_named_tuple


def _children(tree: Any) -> list[Any] | None:
    if tree is None:
        return []
    if type(tree) is dict:
        return list(tree.values())
    return list(tree) if type(tree) in (tuple, list) or is_named_tuple(tree) else None


def flatten(tree: Any) -> list[Any]:
    children = _children(tree)
    return [tree] if children is None else [leaf for child in children for leaf in flatten(child)]


def rebuild(tree: Any, leaves: Iterable[Any]) -> Any:
    """`tree` with other leaves."""
    return _rebuilt(tree, iter(leaves))


def _rebuilt(tree: Any, leaves: Iterator[Any]) -> Any:
    children = _children(tree)
    if children is None:
        return next(leaves)
    items = [_rebuilt(child, leaves) for child in children]
    if type(tree) is dict:
        return dict(zip(tree, items))
    return None if tree is None else items if type(tree) is list else tuple.__new__(type(tree), items)


def matched(given: Any, tree: Any, what: str, may_be_prefix: bool = False) -> list[Any]:
    """The leaf of `given` for each leaf of `tree`. None, or any leaf of a prefix, stands for a subtree."""
    theirs, ours = _children(given), _children(tree)
    if given is None or (theirs is None and (may_be_prefix or ours is None)):
        return [given] * len(flatten(tree))
    if type(given) is dict and type(tree) is dict and given.keys() == tree.keys():
        theirs = [given[key] for key in tree]
    elif theirs is None or ours is None or len(theirs) != len(ours) or dict in (type(given), type(tree)):
        raise ValueError(f"{what} is nested as {outline(given)}, but has to match {outline(tree)}")
    return [leaf for pair in zip(theirs, ours or ()) for leaf in matched(*pair, what, may_be_prefix)]


def outline(tree: Any) -> str:
    return repr(rebuild(tree, [...] * len(flatten(tree)))).replace("Ellipsis", "*")
