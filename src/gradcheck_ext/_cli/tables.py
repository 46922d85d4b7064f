"""The command's files, matched up by name. Whatever does not fit is blamed on its file."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._arrays import Array, Indices, is_inexact
from .._claims import RowSparse
from .._core import wrap_indices
from .._problem import as_indices
from .._storage import READERS, load
from .arguments import Source
from .ids import read_ids

Name = str | None  # None for the array of a lone .npy file, which has none

_SPARSE_IDS = re.compile(r"(?:(.+)[./_])?ids")


class Tables:
    """The parameters."""

    def __init__(self, sources: list[Source]) -> None:
        self.arrays: dict[Name, Array] = {}
        self._origins: dict[Name, str] = {}
        self._floats: list[Name] = []
        for source in sources:
            for name, array in _named(source, _contents(source.path)):
                if name is None and len(sources) > 1:
                    raise ValueError(f"{source.path} is one of several tables; write NAME=FILE")
                _add(self.arrays, name, array, source)
                self._origins[name] = _label(name, source.path)
                if _holds_floats(array, self._origins[name]):
                    self._floats.append(name)
        if not self._floats:
            raise ValueError(f"{sources[0].path} holds no floats, so there is nothing to check")
        self.dtype = self.arrays[self._floats[0]].dtype.name

    def gradient(self, sources: list[Source]) -> dict[Name, Any]:
        claims: dict[Name, Any] = {}
        for source in sources:
            contents = self._pair_up(_contents(source.path), source.path)
            for name, claim in _named(source, contents):
                table, label = self._table_for(name, source), _label(name, source.path)
                self._refuse_misfit(claim, table, label)
                _add(claims, table, claim, source)
        return claims

    def indices(self, sources: list[Source], option: str) -> dict[Name, Indices]:
        chosen: dict[Name, Indices] = {}
        for source in sources:
            is_text = Path(source.path).suffix.lower() not in READERS
            contents: Any = {None: read_ids(source.path)} if is_text else _contents(source.path)
            for name, ids in _named(source, contents):
                table, label = self._table_for(name, source), _label(name, source.path)
                if ids.size == 0:
                    raise ValueError(f"{label} holds no ids; add some, or leave {option} out")
                within = self._within(ids, table, label, columns=option == "--cols")
                _add(chosen, table, np.unique(within), source)
        return chosen

    def _table_for(self, name: Name, source: Source) -> Name:
        if name in self._floats:
            return name
        if len(self._floats) == 1 and None in (name, self._floats[0]):
            return self._floats[0]
        known = ", ".join(map(repr, self._floats[:8])) + ", ..." * (len(self._floats) > 8)
        if name is None:
            raise ValueError(f"{source.path} could belong to any of {known}; write NAME=FILE")
        raise ValueError(f"{source.path}: there is no table of floats named {name!r}, only {known}")

    def _pair_up(self, contents: dict[Name, Any], path: str) -> dict[Name, Any]:
        """Makes one RowSparse of NAME.ids and NAME.values, unless tables have those names."""
        for key in list(contents):
            match = _SPARSE_IDS.fullmatch(key or "")
            if not match or key in self.arrays:
                continue
            partner = match[0].removesuffix("ids") + "values"
            if partner not in contents:
                raise ValueError(f"{path} has {key!r} but no {partner!r}; save both")
            sparse = RowSparse(contents.pop(key), contents.pop(partner))
            _add(contents, match[1], sparse, Source(None, path))
        return contents

    def _refuse_misfit(self, claim: Array | RowSparse, table: Name, label: str) -> None:
        shape = self.arrays[table].shape
        if isinstance(claim, RowSparse):
            ids, values = self._within(claim.ids, table, label), claim.values
            fits = values.shape in ((len(ids), *shape[1:]), (*claim.ids.shape, *shape[1:]))
            has = f"{len(ids)} ids and values of shape {values.shape}"
        else:
            values, fits, has = claim, claim.shape == shape, f"shape {claim.shape}"
        if not fits:
            raise ValueError(f"{label} has {has}, but {self._origins[table]} has shape {shape}")
        is_real = self.arrays[table].dtype.kind != "c"
        is_numeric = values.dtype.kind in "biu" or _holds_floats(values, label)
        if not is_numeric or (is_real and values.dtype.kind == "c"):
            raise TypeError(
                f"{label} holds {values.dtype}, but {self._origins[table]} holds "
                f"{self.arrays[table].dtype}"
            )

    def _within(self, ids: Array, table: Name, label: str, columns: bool = False) -> Indices:
        shape, lines = self.arrays[table].shape, "columns" if columns else "rows"
        count = shape[-1 if columns else 0] if len(shape) > columns else 0
        subject = f"{self._origins[table]}, which has {count} {lines}"
        return wrap_indices(as_indices(ids, label), count, label, subject)


def _contents(path: str) -> dict[Name, Any]:
    loaded = load(path)
    if isinstance(loaded, dict) and not loaded:
        raise ValueError(f"{path} holds no arrays")
    return loaded if isinstance(loaded, dict) else {None: loaded}


def _named(source: Source, contents: dict[Name, Any]) -> Iterator[tuple[Name, Any]]:
    """With NAME=FILE, the file's one array or else its array of that name. Otherwise all."""
    if source.name is None:
        yield from contents.items()
    elif len(contents) == 1:
        yield source.name, next(iter(contents.values()))
    elif source.name in contents:
        yield source.name, contents[source.name]
    else:
        raise ValueError(f"{source.path} holds several arrays, and none is named {source.name!r}")


def _add(arrays: dict[Name, Any], name: Name, array: Any, source: Source) -> None:
    if name in arrays:
        table = "the table" if name is None else repr(name)
        raise ValueError(f"{source.path} gives a second array for {table}; give only one")
    arrays[name] = array


def _label(name: Name, path: str) -> str:
    return path if name is None else f"{name!r} in {path}"


def _holds_floats(array: Array, label: str) -> bool:
    try:
        return is_inexact(array.dtype)
    except TypeError as error:
        raise TypeError(f"{label}: {error}") from None
