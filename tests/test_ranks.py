"""check_module with a process group, on real gloo processes."""

import os
import signal
from unittest import mock

import pytest

torch = pytest.importorskip("torch")

import torch.distributed as dist  # noqa: E402
from cases import ranks  # noqa: E402
from cases.ranks import Megatron, batch, loss_on, network, on_ranks  # noqa: E402

import gradcheck_ext as gx  # noqa: E402
from gradcheck_ext.torch import check_module  # noqa: E402


def check(model, loss, **options):
    return check_module(model, loss, group=dist.group.WORLD, **options)


def values(tensors):
    return [
        (one.to_local() if hasattr(one, "to_local") else one).detach().clone() for one in tensors
    ]


def step(model, loss):
    model.zero_grad()
    loss(model).backward()
    return values(one.grad for one in model.parameters())


def right_and_wrong(case):
    reports = []
    for wrong in (False, True):
        model, loss = case(wrong)
        gradients, state = step(model, loss), values(model.state_dict().values())
        reports.append(check(model, loss))
        torch.testing.assert_close(values(model.state_dict().values()), state, rtol=0, atol=0)
        torch.testing.assert_close(values(one.grad for one in model.parameters()), gradients)
        torch.testing.assert_close(step(model, loss), gradients)
    return reports


def agreed(count, work, *args):
    first, *others = on_ranks(count, work, *args)
    if isinstance(first, BaseException):
        raise first
    assert others == [first] * (count - 1)
    return first


@pytest.mark.parametrize(
    ("case", "count", "words"),
    [
        (ranks.ddp, 3, "the group's size, 3"),
        (ranks.sparse_ddp, 2, "sign-flipped"),
        (ranks.fsdp, 2, "the group's size, 2"),
        (ranks.hsdp, 4, "the group's size, 4"),
        (ranks.megatron, 3, "replicas-differ"),
        (ranks.synced_by_hand, 3, "replicas-differ (in x['3.bias'])"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_each_way_of_spreading_a_model(case, count, words):
    right, wrong = agreed(count, right_and_wrong, case)
    assert right and right.evaluations <= 60
    assert wrong.status == "fail" and words in str(wrong)


def test_a_finding_has_its_global_index_and_its_rank():
    right, wrong = agreed(2, right_and_wrong, ranks.dtensor)
    assert right and right.coverage.total == sum(one.numel() for one in network().parameters())
    assert [(one.path, one.index, one.rank) for one in wrong.findings] == [
        (("3.weight",), (4, 7), 1)
    ]


def with_zero_bias():
    model, loss = Megatron(zero_bias=True), loss_on(batch(same=True))
    return [
        check(model, loss, sharded=names)
        for names in (None, ["up", "down", "bias"], ["up", "down"], [])
    ]


def test_a_shard_that_is_equal_on_all_ranks():
    unsaid, shard, replica, none = agreed(2, with_zero_bias)
    assert (shard.status, replica.status) == ("pass", "fail")
    assert "bias is equal on all ranks" in unsaid.reason and "replicas of up differ" in none.reason


def traffic(rows):
    model = ranks.fully_shard(network(rows), mesh=ranks.mesh())
    with mock.patch.object(dist, "broadcast", wraps=dist.broadcast) as broadcast:
        report = check(model, loss_on(batch()))
    sizes = [call.args[0].nbytes for call in broadcast.call_args_list]
    return bool(report), len(sizes) / report.evaluations, max(sizes)


def test_messages_do_not_grow_with_the_table():
    (small, few, _), (large, many, size) = (agreed(2, traffic, rows) for rows in (480, 480_000))
    assert small and large and many <= 1.5 * few and size <= 1024


def breaking(how, call):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    model, loss = ranks.megatron(False)
    before, calls = values(model.parameters()), []

    def fragile(model):
        calls.append(1)
        if dist.get_rank() == 1 and len(calls) == call:
            if how == "skips":
                return model.up.sum()
            os.kill(os.getpid(), signal.SIGINT) if how == "interrupt" else 1 / 0
        return loss(model)

    with pytest.raises((Exception, KeyboardInterrupt)) as raised:
        check(model, fragile)
    assert all(map(torch.equal, before, model.parameters())) and check(model, loss)
    return raised.type, str(raised.value)


@pytest.mark.parametrize("call", [1, 2, 3])
def test_an_error_on_one_rank_ends_all(call):
    (kind, text), (own, _) = on_ranks(2, breaking, "error", call)
    assert (kind, own) == (RuntimeError, ZeroDivisionError) and "rank 1" in text


def test_ctrl_c_on_one_rank_ends_all():
    assert [kind for kind, _ in on_ranks(3, breaking, "interrupt", 3)] == [KeyboardInterrupt] * 3


def test_a_collective_that_one_rank_leaves_out():
    assert all(
        "(allreduce) that rank 1 does not" in text for _, text in on_ranks(2, breaking, "skips", 1)
    )


def refusals():
    for case in (ranks.ddp, ranks.fsdp, ranks.dtensor, ranks.megatron):
        with pytest.raises(ValueError, match="group="):
            check_module(*case(False))
    with pytest.raises(ValueError, match=r"allreduce.*group="):
        gx.check(ranks.SumBackward.apply, torch.randn(3))
    with pytest.raises((ValueError, RuntimeError), match="wrt names 'nothing'"):
        check(*ranks.megatron(False), wrt="nothing" if dist.get_rank() else None)
    return bool(check_module(network(), loss_on(batch())))


def test_without_group_collectives_are_refused():
    assert agreed(2, refusals)


def accumulating(syncs):
    model = torch.nn.parallel.DistributedDataParallel(network())
    first, second = map(loss_on, batch().chunk(2))

    def backward(model):
        with model.no_sync():
            first(model).backward()
        with model.no_sync() if not syncs else torch.enable_grad():
            second(model).backward()

    return check(model, lambda model: first(model) + second(model), backward=backward)


def test_a_procedure_that_forgets_to_sync():
    assert agreed(2, accumulating, True)
    assert agreed(2, accumulating, False).cause.kind == "replicas-differ"


def stepping(lr):
    model, loss = ranks.ddp(False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    return check(
        model, loss, backward=lambda model: (loss(model).backward(), optimizer.step()), lr=lr
    )


def test_a_step_on_ranks():
    assert agreed(2, stepping, 0.1) and agreed(2, stepping, 0.05).status == "fail"


def after_an_error(case, in_backward):
    model, loss = case(False)
    expected = step(model, loss)

    def fragile(model):
        value = loss(model)
        if dist.get_rank() == 1:
            value.register_hook(lambda _: 1 / 0) if in_backward else 1 / 0
        return value

    with pytest.raises((RuntimeError, ZeroDivisionError)):
        check(model, fragile)
    torch.testing.assert_close(step(model, loss), expected)
    return True


@pytest.mark.parametrize("in_backward", [False, True])
@pytest.mark.parametrize("case", [ranks.ddp, ranks.fsdp])
def test_training_goes_on_after_an_error(case, in_backward):
    assert agreed(2, after_an_error, case, in_backward)


def never_syncing():
    model, loss = ranks.fsdp(False)
    expected = step(model, loss)

    def backward(model):
        model.set_requires_gradient_sync(False)
        loss(model).backward()

    report = check(model, loss, backward=backward)
    torch.testing.assert_close(step(model, loss), expected)
    return report.status


def test_fsdp_keeps_nothing_of_a_procedure_that_never_syncs():
    assert agreed(2, never_syncing) == "fail"
