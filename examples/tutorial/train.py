"""Fits Net to the sum of its inputs. Run it with: torchrun --nproc-per-node 2 train.py"""

import os

import torch
import torch.distributed as dist
from tinynet import Net


def main():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    torch.manual_seed(dist.get_rank())
    model = torch.nn.parallel.DistributedDataParallel(Net().cuda())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(20):
        inputs = torch.randn(32, 8).cuda()
        loss = (model(inputs) - inputs.sum(1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    total = loss.detach()
    if dist.get_rank() == 0:
        dist.all_reduce(total)
        print(f"loss {total.item() / dist.get_world_size():.2f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
