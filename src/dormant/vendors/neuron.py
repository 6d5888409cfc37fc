"""Lists AWS NeuronCores, and not chips, because that is what the variable counts."""

from ..events.device import Device
from . import system
from .grammar import Selection, plain_integer, read_undocumented_list
from .vendor import MAX_DEVICES, Vendor

CHIPS = "/sys/devices/virtual/neuron_device"
CORES_PER_CHIP = "/sys/class/neuron_device/platform/num_cores_per_chip"  # since driver 2.31


def _expand(entry: str) -> list[str]:
    first, _, last = map(plain_integer, entry.strip().partition("-"))
    if first is None or last is None or not first <= last <= MAX_DEVICES:
        return [entry.strip()]
    return [str(number) for number in range(first, last + 1)]


class Neuron(Vendor):
    name = "AWS Neuron"
    kind = "neuron"
    backend = "neuron"
    variables = ("NEURON_RT_VISIBLE_CORES", "NEURON_RT_NUM_CORES")
    torch_package = "torch_neuronx"
    unconfirmed = "A repeated or missing core ends the list. Logical cores are not grouped."

    def installed(self) -> list[Device]:
        for_all = system.read(CORES_PER_CHIP)
        chips = [n for n in system.numbered(CHIPS, "neuron") if system.can_open(f"/dev/neuron{n}")]
        counts = (for_all or system.read(f"{CHIPS}/neuron{chip}/core_count") for chip in chips)
        return self.numbered(sum(plain_integer(count) or 0 for count in counts), "NeuronCore")

    def select(self, installed: list[Device], environ: dict[str, str]) -> Selection:
        value = environ.get("NEURON_RT_VISIBLE_CORES")
        if value is None:
            count = plain_integer(environ.get("NEURON_RT_NUM_CORES", ""))
            return Selection(installed[:count], "beyond NEURON_RT_NUM_CORES")
        cores = ",".join(core for entry in value.split(",") for core in _expand(entry))
        return read_undocumented_list(cores, installed)
