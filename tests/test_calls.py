"""Measures every CUDA row of the call table, each as the first call in a process."""

import json

from dormant.calls.torch import ROWS

EXAMPLES = {
    "torch.manual_seed": "torch.manual_seed(0)",
    "torch.cuda.manual_seed": "torch.cuda.manual_seed(0)",
    "torch.cuda.manual_seed_all": "torch.cuda.manual_seed_all(0)",
    "torch.cuda.device.__enter__": "torch.cuda.device(0).__enter__()",
    "torch.cuda.can_device_access_peer": "torch.cuda.can_device_access_peer(0, 1)",
    "torch.cuda.set_device": "torch.cuda.set_device(1)",
    "torch.accelerator.set_device_index": "torch.accelerator.set_device_index(1)",
    "torch.autocast": "torch.autocast('cuda')",
    "torch.autograd._engine_run_backward": "torch.autograd.grad(x.requires_grad_(), x)",
    "torch.Tensor.backward": "x.requires_grad_().backward()",
    "torch.Tensor.is_pinned": "x.is_pinned()",
    "torch.Tensor.cuda": "x.cuda()",
    "torch.Tensor.pin_memory": "x.pin_memory()",
}


def test_every_row(project):
    rows = [call for call in ROWS if call.backend == "cuda" and call.role != "connects"]
    code = {row.name: EXAMPLES.get(row.name, f"{row.name}()") for row in rows}
    done = project.simulate(f"""
        import json, torch
        x = torch.ones(1)

        def has_context(index):
            driver.cuDevicePrimaryCtxGetState(index, byref(c_int()), byref(number))
            return number.value

        def measure(name, code):
            exec(code)
            if driver.cuDeviceGetCount(byref(number)) == 0:
                effect = "context" if has_context(0) or has_context(1) else "initialise"
            elif os.fork() == 0:
                asked_nvml = nvml.nvmlDeviceGetCount_v2(byref(number)) == 0
                flagged = torch.cuda._is_in_bad_fork()
                effect = "fork-flag" if flagged else "query" if asked_nvml else "nothing"
            else:
                return os.wait()
            print(json.dumps([name, effect]), flush=True)

        for name, code in {code}.items():
            in_fork(lambda: measure(name, code))
    """)
    measured = dict(map(json.loads, done.stdout.splitlines()))
    assert measured == {row.name: row.effect for row in rows}
