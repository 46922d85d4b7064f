"""Checkpoints in several files, and the folders that hold them."""

import re
from pathlib import Path, PurePath
from typing import Any

from .formats import READERS, read_file

_INDEX = "index.json"
_NUMBERED = re.compile(r"(.*?)(\d+)(-of-(\d+)\.\w+)")  # as in model-00001-of-00004.safetensors
# A trainer's folder holds other arrays too, such as optimizer.pt and training_args.bin.
_WEIGHTS = re.compile(r".*\.safetensors|pytorch_model.*\.bin")


def read_folder(folder: Path) -> Any:
    """Its one checkpoint: an index, a series of numbered shards, or a lone file."""
    files = sorted(one for one in folder.iterdir() if not one.name.startswith("."))
    indexes = [one for one in files if one.name.endswith(_INDEX)]
    indexed = {index.parent / shard for index in indexes for shard in _weight_map(index).values()}
    loose = [one for one in files if one.suffix.lower() in READERS and one not in indexed]
    likely = indexes + [one for one in loose if _WEIGHTS.fullmatch(one.name)]
    checkpoints = {_NUMBERED.sub(r"\1*\3", one.name): one for one in likely or loose}
    if not checkpoints:
        raise ValueError(
            f"{folder} holds no checkpoint; name a folder with an {_INDEX} or one of "
            f"{', '.join(READERS)} in it"
        )
    if len(checkpoints) > 1:
        raise ValueError(
            f"{folder} holds several checkpoints ({', '.join(checkpoints)}); name the file to read"
        )
    (file,) = checkpoints.values()
    if indexes:
        return read_index(file)
    if not (numbered := _NUMBERED.fullmatch(file.name)):
        return read_file(file)
    stem, digits, rest, count = numbered.groups()
    names = [f"{stem}{number:0{len(digits)}}{rest}" for number in range(int(count) + 1)]
    return _joined(folder, names[:-1] if folder / names[0] in files else names[1:])


def read_index(index: Path) -> dict[str, Any]:
    homes = _weight_map(index)
    arrays = _joined(index.parent, sorted(set(homes.values())))
    if lost := homes.keys() - arrays.keys():
        name = min(lost)
        raise ValueError(
            f"{index} puts {name!r} in {homes[name]}, which lacks it; save or fetch the index and "
            "its shards together"
        )
    return arrays


def _weight_map(index: Path) -> dict[str, str]:
    """The shard of each name."""
    import json

    try:
        homes = json.loads(index.read_bytes())["weight_map"]
        shards = {name: PurePath(shard) for name, shard in homes.items()}
    except ValueError as error:
        raise ValueError(f"{index} is not JSON ({error}); save or fetch it again") from None
    except (KeyError, TypeError, AttributeError):
        raise ValueError(
            f'{index} has no "weight_map" from names to files; name the {_INDEX} of a checkpoint'
        ) from None
    for shard in shards.values():
        # Links are followed all the same, since a download cache is made of them.
        if shard.is_absolute() or ".." in shard.parts:
            raise ValueError(
                f"{index} names the shard {shard}, which leaves its folder; put it beside the index"
            )
    return {name: str(shard) for name, shard in shards.items()}


def _joined(folder: Path, shards: list[str]) -> dict[str, Any]:
    if missing := [shard for shard in shards if not (folder / shard).is_file()]:
        raise FileNotFoundError(
            f"the shard {folder / missing[0]} is missing ({len(missing)} of {len(shards)} are); "
            "copy or fetch the whole checkpoint"
        )
    arrays: dict[str, Any] = {}
    homes: dict[str, str] = {}
    for shard in shards:
        contents = read_file(folder / shard)
        if not isinstance(contents, dict):
            raise ValueError(f"the shard {folder / shard} has no names; save a dict of arrays")
        for name in contents:
            if homes.setdefault(name, shard) != shard:
                raise ValueError(
                    f"{name!r} is in both {homes[name]} and {shard} in {folder}; the shards may be "
                    "of different checkpoints, so save or fetch them again"
                )
        arrays |= contents
    return arrays
