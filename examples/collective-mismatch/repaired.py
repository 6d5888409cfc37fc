"""Every rank averages the loss. Run it with: torchrun --nproc-per-node 2"""

import os

import torch
import torch.distributed as dist

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
loss = torch.rand(1, device="cuda")
dist.all_reduce(loss, dist.ReduceOp.AVG)
if dist.get_rank() == 0:
    print("loss", loss.item())
dist.destroy_process_group()
