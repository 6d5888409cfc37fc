import torch
import torch.distributed as dist


class Layer:
    def forward(self, x, y):
        x = x.cuda()
        y = y  .cuda()  # größer
        x = x.cuda()
        return x, y

    def backward(self, x):
        def move(x):
            x = x.cuda()
            return x

        return torch.zeros(
            len(move(x)),
            device="cuda",
        )


def restore(path):
    dist.init_process_group("nccl")
    state = torch.load(path)
    torch.cuda.synchronize()
    if state.is_cuda:
        state = state.cpu()
    return state
