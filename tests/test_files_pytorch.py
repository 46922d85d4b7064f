import os
import sys
import zipfile

import numpy as np
import pytest

import gradcheck_ext as gx
from gradcheck_ext._storage import Mappings

torch = pytest.importorskip("torch")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt"


@pytest.fixture
def reloaded(path):
    def reloaded(saved, **options):
        torch.save(saved, path, **options)
        return gx.load(path)

    return reloaded


@pytest.mark.parametrize("name", ["float64", "float16", "bfloat16", "float8_e5m2", "int64", "bool"])
def test_tensors_are_mapped_read_only(reloaded, path, name):
    pytest.importorskip("ml_dtypes")
    tensor = torch.arange(12).reshape(3, 4).to(getattr(torch, name))
    saved = [tensor, tensor.T[1:], tensor[1, 1]]
    for array, one in zip(reloaded(saved), saved, strict=True):
        assert array.dtype.name == name and not array.flags.writeable
        assert array.astype(float).tolist() == one.double().tolist()
        assert sys.platform != "linux" or Mappings().extent_of(array).path == str(path)


def test_the_nesting_is_kept(reloaded):
    layer = torch.nn.Linear(2, 3)
    loaded = reloaded({"model": layer.state_dict(keep_vars=True), "step": 3, "tag": None})
    assert (loaded["step"], loaded["tag"]) == (3, None)
    assert loaded["model"]["weight"].tolist() == layer.weight.tolist()


def test_a_check_leaves_the_file_alone(reloaded, path):
    table = reloaded(torch.randn(20_000, 8, dtype=torch.float64))
    before, right = path.read_bytes(), np.cos(table[[7]])
    for values, status in ((right, "pass"), (2 * right, "fail")):
        grad = gx.RowSparse([7], values)
        assert gx.check(lambda x: np.sin(x[7]).sum(), table, grad, rows=[7]).status == status
    assert path.read_bytes() == before


def test_tied_tensors_stay_tied(reloaded):
    weight = torch.randn(4, dtype=torch.float64)
    x = reloaded({"in": weight, "out": weight.detach()})
    assert gx.check(lambda x: x["in"] @ x["out"], x, {"in": 2 * x["in"]})


@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_sparse_gradient_is_a_claim(reloaded, layout):
    table = torch.nn.Embedding(9, 2, sparse=True, dtype=torch.float64)
    table(torch.tensor([1, 5, 5])).sin().sum().backward()
    grad = table.weight.grad
    x, grad = reloaded(
        [table.weight, grad if grad.layout == layout else grad.to_dense().to_sparse_csr()]
    )
    assert grad.is_sparse
    assert gx.check(lambda x: np.sin(x[[1, 5, 5]]).sum(), x, grad)
    assert not gx.check(lambda x: np.sin(x[[1, 5]]).sum(), x, grad)


def test_sparse_indices_are_not_trusted(reloaded):
    with pytest.raises(ValueError, match=r"model\.pt.*index 7"):
        reloaded(torch.sparse_coo_tensor([[7]], [1.0], (3,), check_invariants=False))


@pytest.mark.filterwarnings("ignore")
def test_other_types_are_raw_bits_without_ml_dtypes(reloaded, monkeypatch):
    saved = {
        "float8_e4m3fn": torch.ones(2).to(torch.float8_e4m3fn),
        "complex32": torch.ones(2).to(torch.complex32),
        "qint8": torch.quantize_per_tensor(torch.ones(2), 0.5, 0, torch.qint8),
    }
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    x = reloaded({**saved, "a": torch.ones(2)})
    assert [x[name][name].tolist() for name in saved] == [[0x38] * 2, [0x3C00] * 2, [2, 2]]
    assert gx.check(lambda x: x["a"] @ x["a"], x, {"a": 2 * x["a"]})


def test_objects_are_never_unpickled(reloaded, tmp_path, monkeypatch):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    for saved, kind in (({"a": Trap()}, "mkdir"), (torch.nn.Linear(1, 1), "Linear")):
        with pytest.raises(ValueError, match=f"{kind}.*never unpickled.*state_dict"):
            reloaded(saved)
    assert not (tmp_path / "unpickled").exists()


def test_the_legacy_format(reloaded):
    with pytest.raises(ValueError, match=r"legacy format.*torch\.save"):
        reloaded(torch.ones(2), _use_new_zipfile_serialization=False)


def test_a_meta_tensor(reloaded):
    with pytest.raises(ValueError, match="no values"):
        reloaded(torch.ones(2, device="meta"))


def test_a_compressed_file_is_not_mistaken_for_values(path, tmp_path):
    torch.save(torch.ones(50), tmp_path / "plain.pt")
    with (
        zipfile.ZipFile(tmp_path / "plain.pt") as plain,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as packed,
    ):
        for name in plain.namelist():
            packed.writestr(name, plain.read(name))
    with pytest.raises(ValueError, match="was compressed"):
        gx.load(path)


@pytest.mark.parametrize("length", [0, 4, 300, -30])
def test_a_truncated_file(path, length):
    torch.save(torch.ones(50), path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ValueError, match=r"model\.pt.*truncated"):
        gx.load(path)
