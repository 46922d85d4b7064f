"""The lines that make a recorded PyTorch call again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...._arrays.strides import span
from ..calls import Options, Origin, RecordedCall
from ..reproducer import Script


def save(
    call: RecordedCall, autocast: Mapping[str, torch.dtype], options: Options, folder: str
) -> str:
    script = Script(
        call, ["import optree", "import torch", "from safetensors.torch import load_file"]
    )
    stored: dict[str, Tensor] = {}
    inputs = {
        name: _store(name, array, stored) + _requiring_grad(array) * (name in call.differentiated)
        for name, array in call.template.arrays.items()
    }
    upstream = {k: _store(f"upstream {k}", one, stored) for k, one in call.upstream.items()}
    contexts = [f"torch.autocast({device!r}, {dtype})" for device, dtype in autocast.items()]
    result = f"result = {_function(call.origin, script)}({script.arguments(inputs)})"
    lines = [result]
    if call.origin.rule == "jvp":
        contexts.append("torch.autograd.forward_ad.dual_level()")
        dual = "torch.autograd.forward_ad.make_dual(x[k].detach(), torch.ones_like(x[k]))"
        lines.insert(0, f"x.update({{k: {dual} for k in {call.chosen()}}})")
    if contexts:
        lines = [f"with {', '.join(contexts)}:", *(f"    {line}" for line in lines)]
    script.body += ["", "", "def step():", *(f"    {line}" for line in lines)]
    script.body.append("    outputs = optree.tree_leaves(result, none_is_leaf=True)")
    if upstream:
        outputs = ", ".join(f"outputs[{k}]" for k in upstream)
        script.body.append(
            f"    torch.autograd.backward([{outputs}], [{', '.join(upstream.values())}])"
        )
    else:
        script.body.append(
            f"    return [outputs[k] for k in {[k for k in call.outputs if call.is_wanted(k)]}]"
        )
    script.body.append("")

    def write(path: Path) -> None:
        from safetensors.torch import save_file

        save_file(stored, path)

    return script.write(folder, options, write)


def _requiring_grad(tensor: Any) -> str:
    """An op may not overwrite a leaf, but a clone of a view would lose its gaps."""
    is_dense = isinstance(tensor, Tensor) and tensor.is_contiguous() and not tensor.storage_offset()
    return ".requires_grad_()" + ".clone()" * is_dense


def _function(origin: Origin, script: Script) -> str:
    subject = origin.subject
    if isinstance(subject, torch._ops.OpOverload):
        script.import_module_of(origin.definition)  # which registers it
        return f"torch.ops.{subject}"
    function = script.imported(subject)
    if origin.name.startswith("torch.compile"):
        return f"torch.compile({function})"
    return f"{function}.apply" if origin.rule else function


def _store(name: str, array: Any, stored: dict[str, Tensor]) -> str:
    """The expression that gives it back, on its device and with its strides."""
    tensor = torch.as_tensor(array).detach()
    values = tensor.to_dense().resolve_conj().to("cpu", copy=True).contiguous()
    expression = f"saved[{name!r}]"
    if values.dtype == torch.complex128:  # which safetensors lacks
        values, expression = torch.view_as_real(values), f"torch.view_as_complex({expression})"
    stored[name] = values
    if not isinstance(array, Tensor):
        return f"{expression}.numpy()"
    expression += f".to({str(tensor.device)!r})" * (not tensor.is_cpu)
    if tensor.layout is not torch.strided:
        return f"{expression}.to_sparse(layout={tensor.layout})"
    if tensor.is_contiguous() and not tensor.storage_offset():
        return expression
    # Assigning by position also serves where entries share memory.
    layout = f"as_strided({tuple(tensor.shape)}, {tensor.stride()}, {tensor.storage_offset()})"
    size = tensor.storage_offset() + max(span(tensor.shape, tensor.stride()), tensor.numel())
    positions = f"torch.arange({size}).{layout}"
    return (
        f"{expression}.new_zeros({size}).index_put(({positions},), {expression}).{layout}.detach()"
    )
