import os

import numpy as np
import pytest

import gradcheck_ext as gx


def test_npy_is_mapped_read_only(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(6.0).reshape(2, 3))
    array = gx.load(tmp_path / "a.npy")
    assert isinstance(array, np.memmap) and not array.flags.writeable
    assert array.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_safetensors_are_mapped_with_the_values_that_were_saved(tmp_path, rng):
    save_file = pytest.importorskip("safetensors.numpy").save_file
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    types = [np.float16, np.float64, bfloat16, np.int64, np.uint8, np.float32, bool]
    saved = {f"t{k}": rng.uniform(0, 9, (3, k + 1)).astype(one) for k, one in enumerate(types)}
    saved |= {"empty": np.empty((0, 4)), "scalar": np.array(2.5)}
    save_file(saved, tmp_path / "a.safetensors", metadata={"note": "text"})
    loaded = gx.load(tmp_path / "a.safetensors")
    assert loaded.keys() == saved.keys()
    for name, array in loaded.items():
        np.testing.assert_array_equal(array, saved[name], strict=True)
        assert not array.flags.writeable and not array.flags.owndata


def test_a_safetensors_file_may_be_larger_than_memory(tmp_path):
    pytest.importorskip("safetensors")
    size, path = 2**29 * 64 * 4, tmp_path / "a.safetensors"
    header = f'{{"t":{{"dtype":"F32","shape":[{2**29},64],"data_offsets":[0,{size}]}}}}'.ljust(120)
    path.write_bytes(len(header).to_bytes(8, "little") + header.encode())
    os.truncate(path, 128 + size)
    x = gx.load(path)
    path.unlink()
    grad = {"t": gx.RowSparse([-1], np.ones((1, 64)))}
    assert gx.check(lambda x: np.sin(x["t"][-1]).sum(), x, grad, rows={"t": [0, -1]})


class Trap:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_nothing_is_unpickled(tmp_path, name, save):
    save(tmp_path / name, np.array([Trap(tmp_path / "unpickled")]))
    with pytest.raises(ValueError, match=f"{name}.*never unpickled"):
        gx.load(tmp_path / name)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("length", [0, 4, 30, -1])
@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.safetensors"])
def test_a_truncated_file_is_named(tmp_path, name, length):
    path = tmp_path / name
    if name == "a.safetensors":
        pytest.importorskip("safetensors.numpy").save_file({"a": np.ones(50)}, path)
    else:
        (np.save if name == "a.npy" else np.savez)(path, np.ones(50))
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ValueError, match=f"{name}.*truncated"):
        gx.load(path)
