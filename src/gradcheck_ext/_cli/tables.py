"""The command's files, matched up by name. Whatever does not fit is blamed on its file."""

import re
from collections import defaultdict
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np

from .._arrays import Array, Indices, is_inexact
from .._claims import RowSparse
from .._core import wrap_indices
from .._problem import as_indices
from .._storage.files import READERS, unchecked_type
from .arguments import Source
from .contents import Contents, Name, add, is_array, label, listing, merged, named, read
from .ids import read_ids, shown

_SPARSE_IDS = re.compile(r"(?:(.+)[./_])?ids")


class Tables:
    """The parameters. `checked` names the tables that are differentiated."""

    def __init__(self, sources: list[Source], wrt: list[str]) -> None:
        self.arrays, self._origins = merged(sources)
        dtypes = {k: one.dtype for k, one in self.arrays.items() if isinstance(one, np.ndarray)}
        self._unchecked = {k: kind for k, one in dtypes.items() if (kind := unchecked_type(one))}
        self._tables = {k: t for k, t in dtypes.items() if k in self._unchecked or is_inexact(t)}
        if not self._tables:
            raise ValueError(f"{sources[0].path} holds no floats, so there is nothing to check")
        by_place = defaultdict[Hashable, list[Name]](list)
        for table in self._tables:
            by_place[_place(self.arrays[table])].append(table)
        self.ties = list(by_place.values())  # the names of each distinct table
        asked = [table for name in wrt for table in self._under(name)]
        self._wanted = set(self.with_ties(asked) or self._tables)
        self.checked = [k for k in self._tables if k in self._wanted and k not in self._unchecked]
        self.passed_over = [k for k in self._unchecked if k in self._wanted]
        if self.passed_over and (wrt or not self.checked):
            raise self._uncheckable(self.passed_over[0])
        self.dtype = dtypes[self.checked[0]].name

    def with_ties(self, names: list[Name]) -> list[Name]:
        """These tables, and those that are other names for one of them."""
        chosen = set(names)
        return [name for tie in self.ties if not chosen.isdisjoint(tie) for name in tie]

    def gradient(self, sources: list[Source]) -> Contents:
        claims: Contents = {}
        for source in sources:
            wanted, contents = read(source)
            contents = self._pair_up(_arrays(contents), source.path)
            for name, claim in named(wanted, contents, source.path).items():
                if (table := self._table_for(name, source.path)) in self._wanted:
                    self._refuse_misfit(claim, table, label(name, source.path))
                    add(claims, table, claim, source.path)
        # The gradients of tied tables add, but one that was saved under both names counts once.
        distinct = {(_place(self.arrays[k]), _place(claim)): k for k, claim in claims.items()}
        return {name: claims[name] for name in distinct.values()}

    def indices(self, sources: list[Source], option: str) -> dict[Name, Indices]:
        chosen: dict[Name, Indices] = {}
        for source in sources:
            wanted, contents = _read_indices(source)
            path = shown(source.path)
            for name, ids in named(wanted, _arrays(contents), path).items():
                table, origin = self._table_for(name, path), label(name, path)
                within = self._within(ids, table, origin, columns=option == "--cols")
                if within.size == 0:
                    raise ValueError(f"{origin} holds no ids; add some, or leave {option} out")
                add(chosen, table, np.unique(within), path)
        return chosen

    def _under(self, name: str) -> list[Name]:
        """The table of that name, or else all whose names begin with it and a dot."""
        if None in self.arrays:
            raise ValueError(
                f"--wrt {name}, but {self._origins[None]} is one table; leave --wrt out"
            )
        below = [one for one in self._tables if f"{one}".startswith(f"{name}.")]
        return below if below and name not in self._tables else [self._known(name, "--wrt")]

    def _table_for(self, name: Name, path: str) -> Name:
        if name is not None:
            return None if None in self.arrays else self._known(name, path)
        if not set(self.checked) <= set(self.with_ties(self.checked[:1])):
            raise ValueError(
                f"{path} could belong to any of {listing(self.checked)}; write NAME=FILE"
            )
        return self.checked[0]

    def _known(self, name: str, subject: str) -> Name:
        if name in self._tables:
            return name
        known = list(self._tables)
        message = f"{subject}: there is no table of floats named {name!r}, only {listing(known)}"
        if nested := next((one for one in known if one and one.endswith(f".{name}")), None):
            key = nested.removesuffix(f".{name}")
            message += f"; to take a nested dict alone, write --params {key}=FILE"
        raise ValueError(message)

    def _uncheckable(self, table: Name) -> TypeError:
        return TypeError(
            f"{self._origins[table]} holds {self._unchecked[table]}, which cannot be checked; "
            "save it as float32, or name only other tables with --wrt"
        )

    def _pair_up(self, contents: Contents, path: str) -> Contents:
        """Makes one RowSparse of NAME.ids and NAME.values, unless tables have those names."""
        for key in list(contents):
            match = _SPARSE_IDS.fullmatch(key or "")
            if not match or key in self.arrays:
                continue
            partner = match[0].removesuffix("ids") + "values"
            if partner not in contents:
                raise ValueError(f"{path} has {key!r} but no {partner!r}; save both")
            add(contents, match[1], RowSparse(contents.pop(key), contents.pop(partner)), path)
        return contents

    def _refuse_misfit(self, claim: Any, table: Name, origin: str) -> None:
        if table in self._unchecked:
            raise self._uncheckable(table)
        shape, dtype = self.arrays[table].shape, self.arrays[table].dtype
        if isinstance(claim, RowSparse):
            ids, values = self._within(claim.ids, table, origin), claim.values
            fits = values.shape in ((len(ids), *shape[1:]), (*claim.ids.shape, *shape[1:]))
            has = f"{len(ids)} ids and values of shape {values.shape}"
        else:
            values, fits, has = claim, claim.shape == shape, f"shape {tuple(claim.shape)}"
        if not fits:
            raise ValueError(f"{origin} has {has}, but {self._origins[table]} has shape {shape}")
        if not isinstance(values, np.ndarray):  # a sparse tensor, whose type the check looks at
            return
        if kind := unchecked_type(values.dtype):
            raise TypeError(f"{origin} holds {kind}, which cannot be checked; save it as float32")
        is_numeric = values.dtype.kind in "biu" or is_inexact(values.dtype)
        if not is_numeric or (values.dtype.kind == "c" and dtype.kind != "c"):
            raise TypeError(
                f"{origin} holds {values.dtype}, but {self._origins[table]} holds {dtype}"
            )

    def _within(self, ids: Array, table: Name, origin: str, columns: bool = False) -> Indices:
        shape, lines = self.arrays[table].shape, "columns" if columns else "rows"
        count = shape[-1 if columns else 0] if len(shape) > columns else 0
        subject = f"{self._origins[table]}, which has {count} {lines}"
        return wrap_indices(as_indices(ids, origin), count, origin, subject)


def _read_indices(source: Source) -> tuple[Name, Contents]:
    if Path(source.path).suffix.lower() in READERS:
        return read(source)
    return source.name, {None: read_ids(source.path)}


def _arrays(contents: Contents) -> Contents:
    return {name: value for name, value in contents.items() if is_array(value)}


def _place(value: object) -> Hashable:
    """The same for two views of the same memory."""
    if isinstance(value, np.ndarray) and value.size > 0:
        return value.ctypes.data, value.shape, value.strides, value.dtype
    return id(value)
