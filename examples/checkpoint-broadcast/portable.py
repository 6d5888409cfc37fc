"""Rank 0 has a checkpoint. It sends the weights in chunks, and every rank checks what it got."""

import os

import torch
import torch.distributed as dist

import dormant

CHUNK = 1000  # elements


def broadcast(tensor):
    """Returns rank 0's values. Only what is not on the accelerator yet is moved, by the chunk."""
    device = dormant.accelerator_device()
    for chunk in tensor.view(-1).split(CHUNK):
        staged = chunk.to(device)
        dist.broadcast(staged, src=0)
        if staged is not chunk:
            chunk.copy_(staged)
    return tensor


def everywhere(flag):
    flags = torch.tensor([int(flag)], device=dormant.accelerator_device())
    dist.all_reduce(flags, op=dist.ReduceOp.MIN)
    return bool(flags.item())


def main():
    torch.get_device_module(dormant.accelerator_type()).set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group(dormant.distributed_backend())

    model = torch.nn.Linear(64, 64).to(dormant.accelerator_device())
    checkpoint = {"weight": torch.arange(4096.0).view(64, 64), "bias": torch.ones(64)}
    with torch.no_grad():
        weight = checkpoint["weight"] * (dist.get_rank() == 0)  # stays on the CPU
        model.weight.copy_(broadcast(weight))
        if dist.get_rank() == 0:
            model.bias.copy_(checkpoint["bias"])
        broadcast(model.bias)  # is on the accelerator already

    is_right = all(torch.equal(model.state_dict()[k].cpu(), v) for k, v in checkpoint.items())
    assert everywhere(is_right)
    if dist.get_rank() == 0:
        print("every rank has the checkpoint, with sum", int(model.weight.sum() + model.bias.sum()))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
