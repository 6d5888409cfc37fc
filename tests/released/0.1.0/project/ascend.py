import os
import threading

import torch
import torch.distributed as dist


def connect():
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)


thread = threading.Thread(target=connect)
thread.start()
thread.join()
torch.ones(1, device="npu")
os.environ["ASCEND_RT_VISIBLE_DEVICES"] = "1"
torch.ones(1, device="npu")
torch.ones(1, device="cuda")
