"""Checks a model under FSDP2. Run it with: torchrun --nproc-per-node 2 examples/sharded_model.py"""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

from gradcheck_ext.torch import check_module

dist.init_process_group()
torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(100_000, 32), nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 10))
fully_shard(model)

torch.manual_seed(dist.get_rank())
ids, labels = torch.randint(100_000, (16,)), torch.randint(10, (16,))
device = next(model.parameters()).device


def loss(model: nn.Module) -> torch.Tensor:
    return nn.functional.cross_entropy(model(ids.to(device)), labels.to(device))


report = check_module(model, loss, group=dist.group.WORLD)
if dist.get_rank() == 0:
    print(report)
dist.destroy_process_group()
