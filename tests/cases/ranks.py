"""Models that are spread over gloo ranks on loopback, each right or with a usual mistake."""

import datetime
import multiprocessing
import os
import pickle
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def on_ranks(count, work, *args):
    """What `work(*args)` returns or raises on each rank."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "torch._dynamo", "gradcheck_ext.torch"])
    with tempfile.TemporaryDirectory() as folder:
        jobs = [(rank, count, folder, work, args) for rank in range(count)]
        processes = [context.Process(target=_as_rank, args=job) for job in jobs]
        for process in processes:
            process.start()
        for process in processes:
            process.join(120)
            process.kill()
        return [pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(count)]


def _as_rank(rank, count, folder, work, args):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=60)
    dist.init_process_group("gloo", f"file://{folder}/store", timeout, count, rank)
    try:
        result = work(*args)
    except BaseException as error:
        result = error
    Path(folder, str(rank)).write_bytes(pickle.dumps(result))


def network(rows=48, **options):
    torch.manual_seed(1)
    layers = nn.Linear(6, 12), nn.SiLU(), nn.Linear(12, 6)
    return nn.Sequential(nn.Embedding(rows, 6, **options), *layers)


def batch(same=False):
    generator = torch.Generator().manual_seed(0 if same else dist.get_rank())
    return torch.randint(48, (10,), generator=generator)


def loss_on(ids):
    return lambda model: model(ids).cos().mean()


def mesh(*names):
    size = dist.get_world_size()
    shape = (size,) if not names else (2, size // 2)
    return init_device_mesh("cpu", shape, mesh_dim_names=names or None)


def my_part(tensor, dim=0):
    return nn.Parameter(tensor.detach().chunk(dist.get_world_size(), dim)[dist.get_rank()].clone())


class SumForward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        dist.all_reduce(x := x.clone())
        return x

    @staticmethod
    def backward(ctx, upstream):
        return upstream


class SumBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, upstream):
        dist.all_reduce(upstream := upstream.clone())
        return upstream


class Megatron(nn.Module):
    """A column-parallel layer, and a row-parallel one."""

    def __init__(self, sums=True, zero_bias=False):
        super().__init__()
        self.table, up, _, down = network()
        self.up, self.down = my_part(up.weight), my_part(down.weight, 1)
        self.bias, self.sums = my_part(up.bias * (not zero_bias) + 0), sums

    def forward(self, ids):
        x = SumBackward.apply(self.table(ids)) if self.sums else self.table(ids)
        return SumForward.apply(nn.functional.silu(x @ self.up.T + self.bias) @ self.down.T)


def _sum(_, bucket):
    future = dist.all_reduce(bucket.buffer(), async_op=True).get_future()
    return future.then(lambda done: done.value()[0])


def ddp(wrong):
    model = network()
    model.insert(3, nn.BatchNorm1d(12))
    model = nn.parallel.DistributedDataParallel(
        model, gradient_as_bucket_view=True, static_graph=not wrong
    )
    if wrong:
        model.register_comm_hook(None, _sum)
    return model, loss_on(batch())


def sparse_ddp(wrong):
    model = network(sparse=True)
    if wrong:
        model[0].weight.register_hook(lambda gradient: -gradient)
    return nn.parallel.DistributedDataParallel(model), loss_on(batch())


def fsdp(wrong, *names):
    model, devices = network(rows=49), mesh(*names)
    fully_shard(model[1], mesh=devices)
    fully_shard(model, mesh=devices)
    if wrong:
        model[1].set_gradient_divide_factor(1.0)
        model[1].set_force_sum_reduction_for_comms(True)
    return model, loss_on(batch())


def hsdp(wrong):
    return fsdp(wrong, "replicate", "shard")


def dtensor(wrong):
    model = parallelize_module(network(), mesh(), {"1": ColwiseParallel(), "3": RowwiseParallel()})

    def spoil(gradient):
        gradient = gradient.clone()
        gradient.to_local()[4, 1] *= 1 + (dist.get_rank() == 1)
        return gradient

    if wrong:
        model[3].weight.register_hook(spoil)
    return model, loss_on(batch(same=True))


def megatron(wrong):
    return Megatron(sums=not wrong), loss_on(batch(same=True))


def synced_by_hand(wrong):
    """In the wrong one, only the last rank's copy of one gradient is off."""

    def average(parameter):
        dist.all_reduce(parameter.grad.div_(dist.get_world_size()))
        if wrong and parameter is model[3].bias and dist.get_rank() == dist.get_world_size() - 1:
            parameter.grad *= 1.1

    model = network()
    for parameter in model.parameters():
        parameter.register_post_accumulate_grad_hook(average)
    return model, loss_on(batch())
