import torch

if torch.version.cuda:
    SM = torch.cuda.get_device_capability()
