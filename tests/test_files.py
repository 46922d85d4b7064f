import json
import os
import sys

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


def write_safetensors(path, **tensors):
    """Each is (code, shape, bytes), so that it may have a type that no library here can save."""
    pytest.importorskip("safetensors")
    header, data = {}, b""
    for name, (code, shape, raw) in tensors.items():
        offsets, data = [len(data), len(data) + len(raw)], data + raw
        header[name] = {"dtype": code, "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


@pytest.mark.parametrize("has_ml_dtypes", [True, False])
@pytest.mark.parametrize(
    ("code", "shape", "size", "loaded_shape"),
    [
        *((f"F8_{kind}", [2, 4], 8, (2, 4)) for kind in ("E4M3", "E5M2", "E8M0", "E4M3FNUZ")),
        ("F4", [2, 4], 4, (2, 2)),
        ("F4", [2, 3], 3, (3,)),
        ("F4", [0, 4], 0, (0, 4)),
        ("F6_E2M3", [2, 4], 6, (2, 3)),
    ],
)
def test_a_type_that_is_not_checked_does_not_stop_the_others(
    tmp_path, monkeypatch, has_ml_dtypes, code, shape, size, loaded_shape
):
    if not has_ml_dtypes:
        monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    raw, a = bytes(range(size)), np.arange(3.0)
    wide = ("F64", [3], a.tobytes())
    x = gx.load(write_safetensors(tmp_path / "m.safetensors", a=wide, w=(code, shape, raw), z=wide))
    assert x["a"].tolist() == x["z"].tolist() == [0, 1, 2]
    assert (x["w"].shape, x["w"].tobytes()) == (loaded_shape, raw)
    if x["w"].dtype.names:
        assert gx.check(lambda x: np.sin(x["a"]).sum(), x, {"a": np.cos(a)}, wrt="a")
        with pytest.raises((TypeError, ValueError), match=r"x\['w'\]"):
            gx.check(lambda x: 0.0, x, {}, wrt="w")


def test_float8_has_its_values_with_ml_dtypes(tmp_path):
    pytest.importorskip("ml_dtypes")
    path = write_safetensors(tmp_path / "m.safetensors", w=("F8_E4M3", [2], b"\x38\xc0"))
    assert gx.load(path)["w"].astype(float).tolist() == [1, -2]


def test_bfloat16_asks_for_ml_dtypes(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(ImportError, match=r"m\.safetensors.*pip install ml_dtypes"):
        gx.load(write_safetensors(tmp_path / "m.safetensors", w=("BF16", [1], b"\0\0")))


def test_a_type_that_is_newer_than_safetensors(tmp_path):
    with pytest.raises(ValueError, match="pip install -U safetensors"):
        gx.load(write_safetensors(tmp_path / "m.safetensors", w=("F2", [4], b"\0")))


def test_a_git_lfs_pointer(tmp_path):
    (tmp_path / "m.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ValueError, match="git lfs pull"):
        gx.load(tmp_path / "m.safetensors")
