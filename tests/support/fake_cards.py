"""Descriptions of fake GPU cards, and factories for typical machines. fake_driver.py installs them."""
import uuid
from dataclasses import dataclass, field

# Results of a call into the fake library: NVML return codes, and two codes that simulate a broken driver.
DRIVER_NOT_LOADED, GPU_IS_LOST, RESET_REQUIRED, VERSION_MISMATCH, UNKNOWN_ERROR = 9, 15, 16, 18, 999
NO_PERMISSION = 4
CALL_HANGS, CALL_CRASHES = -1, -2

COMPUTE_MODE_PROHIBITED, COMPUTE_MODE_EXCLUSIVE = 2, 3
FABRIC_IN_PROGRESS, FABRIC_COMPLETED = 2, 3
NVSWITCH_ENDPOINT = 999  # an entry of Card.links


def make_uuid_field(prefix):
    return field(default_factory=lambda: f"{prefix}-{uuid.uuid4()}")


@dataclass(slots=True)
class Slice:
    instance: int  # ID of the GPU instance, which has one compute instance
    profile: str = "1g.10gb"
    memory_mib: int = 9728
    uuid: str = make_uuid_field("MIG")
    pids: list = field(default_factory=list)


@dataclass(slots=True)
class Card:
    bus: int
    minor: int  # N in /dev/nvidiaN; on AMD, N in /dev/dri/cardN, with render device minor 128 + N
    model: str = "NVIDIA A100-SXM4-80GB"
    memory_mib: int = 81920  # 0: NVML reports none, as for unified memory
    vendor: str = "nvidia"
    domain: int = 0
    numa: int = 0
    pcie_switch: int = 0  # index of the PCIe switch within the NUMA node
    links: list = field(default_factory=list)  # per NVLink or XGMI link: peer index or NVSWITCH_ENDPOINT
    uuid: str = make_uuid_field("GPU")
    gfx_version: int = 90010  # AMD: KFD's gfx_target_version
    partition: int = 0  # AMD: a partition after the first has no PCI function of its own
    has_driver: bool = True  # False: the card is only on the PCI bus
    slices: list = None  # None disables MIG mode; any list, even an empty one, enables it

    pids: list = field(default_factory=list)
    mps_client_pids: list = field(default_factory=list)
    is_cuda_client_listed: bool = True  # whether `pids` create an entry in /proc/driver/nvidia-uvm/gpus
    utilisation: int = 0
    used_mib: int = 0
    compute_mode: int = 0
    remap_pending: bool = False
    remap_failed: bool = False
    recovery_action: int = 0
    fabric_state: int = 0
    fabric_status: int = 0
    persistence: bool = True
    open_ms: int = 0  # added to the latency of the NVML handle lookup
    process_list_code: int = 0  # result of the NVML process lists
    handle_code: int = 0  # result of the NVML handle lookup
    query_code: int = 0  # result of every NVML query on the handle
    excluded: bool = False  # excluded by a kernel module parameter: listed in /proc but not by NVML
    access_denied: bool = False  # AMD: reading the KFD node fails with the errno of opening the render device

    @property
    def pci_address(self):
        return f"{self.domain:04x}:{self.bus:02x}:00.0"

    @property
    def local_cpus(self):
        """One CPU per NUMA node, so that the CPU exists on any machine with two cores."""
        return str(self.numa)

    @property
    def device_file(self):
        return f"/dev/dri/renderD{128 + self.minor}" if self.vendor == "amd" else f"/dev/nvidia{self.minor}"

    def get_capability_minors(self, mig_slice):
        """Returns the minors of the slice's two files in /dev/nvidia-caps, numbered as by the real driver."""
        gpu_instance_minor = 3 + 135 * self.minor + 9 * mig_slice.instance
        return gpu_instance_minor, gpu_instance_minor + 1


def make_pcie_cards(count=4, minors=None, **fields):
    """Returns `count` unlinked cards on one PCIe switch."""
    return [Card(bus=0x1a + 4 * index, minor=minors[index] if minors else index, **fields)
            for index in range(count)]


def make_two_socket_cards(count=8, **fields):
    """Returns cards divided between two NUMA nodes, two to a PCIe switch."""
    cards = make_pcie_cards(count, **fields)
    for index, card in enumerate(cards):
        card.numa, card.pcie_switch = 2 * index // count, index // 2
    return cards


def add_links(cards, index_pairs):
    """Adds one link for each pair of card indexes, and returns `cards`."""
    for first, second in index_pairs:
        cards[first].links.append(second)
        cards[second].links.append(first)
    return cards


def make_cube_mesh_cards():
    """Returns eight cards of six NVLinks each: two fully linked groups of four, and links from N to N + 4."""
    single_links = [(0, 1), (0, 2), (1, 3), (2, 6), (3, 7), (4, 5), (4, 6), (5, 7)]
    double_links = [(0, 3), (0, 4), (1, 2), (1, 5), (2, 3), (4, 7), (5, 6), (6, 7)]
    cards = make_two_socket_cards(model="Tesla V100-SXM2-32GB", memory_mib=32768)
    return add_links(cards, single_links + 2 * double_links)


def make_nvswitch_cards(count=8):
    cards = make_two_socket_cards(count)
    for card in cards:
        card.links = [NVSWITCH_ENDPOINT] * 12
    return cards


def make_mixed_cards():
    """Returns a T400, two L4s and an A100."""
    cards = make_pcie_cards()
    for card, model, memory in zip(cards, ("NVIDIA T400", "NVIDIA L4", "NVIDIA L4"), (2048, 23034, 23034)):
        card.model, card.memory_mib = model, memory
    return cards


def make_mig_cards(*slice_counts):
    """Returns one card per argument, with that many slices (at most 8). None disables MIG mode."""
    cards = make_pcie_cards(len(slice_counts))
    for card, count in zip(cards, slice_counts):
        card.slices = None if count is None else [Slice(instance=7 + index) for index in range(count)]
    return cards


def make_amd_cards(count=4):
    """Returns AMD cards in descending bus order. The cards of each NUMA node are fully linked."""
    cards = make_two_socket_cards(count, vendor="amd", model="AMD Instinct MI210", memory_mib=65520)
    for index, card in enumerate(cards):
        card.bus, card.uuid = 0xe3 - 8 * index, f"GPU-{0x0abc000000000000 + index:016x}"
    return add_links(cards, [(first, second) for first in range(count) for second in range(first)
                             if cards[first].numa == cards[second].numa])
