"""`torch.version.cuda` describes the wheel, so this cannot be imported without a GPU."""

import torch

if torch.version.cuda:
    SM = torch.cuda.get_device_capability()  # reported: import-init, import-needs-device
