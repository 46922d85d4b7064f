import json

import numpy as np
import pytest

import gradcheck_ext as gx

save_file = pytest.importorskip("safetensors.numpy").save_file

FIRST, SECOND = (f"model-0000{number}-of-00002.safetensors" for number in (1, 2))
INDEX = "model.safetensors.index.json"


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "checkpoint"
    folder.mkdir()
    save_file({"a": np.ones(3), "b": np.zeros(2)}, folder / FIRST)
    save_file({"c": np.arange(2)}, folder / SECOND)
    write_index(folder, a=FIRST, b=FIRST, c=SECOND)
    (folder / "config.json").write_text("{}")
    return folder


def write_index(folder, **homes):
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": homes}))


def assert_whole(loaded):
    values = {name: array.tolist() for name, array in loaded.items()}
    assert values == {"a": [1, 1, 1], "b": [0, 0], "c": [0, 1]}
    assert not any(array.flags.writeable or array.flags.owndata for array in loaded.values())


def test_by_its_folder_or_its_index(folder):
    assert_whole(gx.load(folder))
    assert_whole(gx.load(folder / INDEX))


def test_numbered_shards_need_no_index(folder):
    (folder / INDEX).unlink()
    assert_whole(gx.load(folder))
    (folder / SECOND).rename(folder / FIRST.replace("1", "0"))
    assert_whole(gx.load(folder))


def test_shards_may_be_links_as_in_a_download_cache(folder):
    (folder / FIRST).symlink_to((folder / FIRST).rename(folder.parent / "blob"))
    assert_whole(gx.load(folder))


def test_pytorch_shards(tmp_path):
    torch = pytest.importorskip("torch")
    torch.save({"a": torch.ones(3), "b": torch.zeros(2)}, tmp_path / "pytorch_model-1.bin")
    torch.save({"c": torch.arange(2)}, tmp_path / "pytorch_model-2.bin")
    write_index(tmp_path, a="pytorch_model-1.bin", c="pytorch_model-2.bin")
    (tmp_path / INDEX).rename(tmp_path / "pytorch_model.bin.index.json")
    assert_whole(gx.load(tmp_path))


def test_a_trainers_other_files_are_passed_over(tmp_path):
    save_file({"a": np.ones(3)}, tmp_path / "model.safetensors")
    for name in ("optimizer.pt", "training_args.bin", "rng_state.pth", "._model.safetensors"):
        (tmp_path / name).touch()
    assert list(gx.load(tmp_path)) == ["a"]


@pytest.mark.parametrize("lost", [[SECOND], [SECOND, INDEX], [FIRST, INDEX]])
def test_a_missing_shard(folder, lost):
    for name in lost:
        (folder / name).unlink()
    with pytest.raises(FileNotFoundError, match=f"{lost[0]} is missing"):
        gx.load(folder)


def test_a_name_in_two_shards(folder):
    save_file({"c": np.arange(2), "a": np.ones(3)}, folder / SECOND)
    with pytest.raises(ValueError, match=f"'a' is in both {FIRST} and {SECOND}"):
        gx.load(folder)


def test_a_name_that_its_shard_lacks(folder):
    write_index(folder, a=FIRST, d=SECOND)
    with pytest.raises(ValueError, match=f"'d' in {SECOND}, which lacks it"):
        gx.load(folder)


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_shard_outside_the_folder(folder, is_absolute):
    outside = (folder / SECOND).rename(folder.parent / SECOND)
    write_index(folder, a=FIRST, c=str(outside) if is_absolute else f"../{SECOND}")
    with pytest.raises(ValueError, match="leaves its folder"):
        gx.load(folder)


def test_a_folder_with_no_checkpoint(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(ValueError, match="holds no checkpoint"):
        gx.load(tmp_path)


@pytest.mark.parametrize("other", ["model.safetensors", "pytorch_model.bin", "ema.index.json"])
def test_a_folder_with_several(folder, other):
    (folder / other).write_bytes((folder / INDEX).read_bytes())
    with pytest.raises(ValueError, match="several checkpoints") as caught:
        gx.load(folder)
    assert other in str(caught.value) and INDEX in str(caught.value)
    assert_whole(gx.load(folder / INDEX))


@pytest.mark.parametrize(
    "text", ["", "[]", "{}", '{"weight_map": [1]}', '{"weight_map": {"a": 1}}']
)
def test_a_file_that_is_no_index(folder, text):
    (folder / INDEX).write_text(text)
    with pytest.raises(ValueError, match=f'{INDEX} (is not JSON|has no "weight_map")'):
        gx.load(folder)
