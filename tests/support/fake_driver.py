"""A fake GPU driver: the fake NVML library, and matching files in /proc, /sys and /dev.

    driver = FakeDriver(host, make_pcie_cards(minors=[2, 3, 0, 1]))  # discovered without a data file
    driver.update(1, pids=[process.pid])                             # sets any field of Card
    driver.update(2, query_code=GPU_IS_LOST)

    library = FakeLibrary(tmp_path, make_cube_mesh_cards())          # without root: NVML={library.path}

Calls take as long as on an H100, and `driver.update(start_ms=1000)` simulates no persistence mode.

Cards and return codes are in fake_cards.py. No kernel driver serves the device files: opening one fails with
ENXIO, or with EPERM under device isolation. On EPERM the library hides that card or slice, as NVML does.
"""
import os
from pathlib import Path

from support.fake_cards import GPU_IS_LOST, make_pcie_cards
from support.host import BUILD_DIR

LIBRARY_NAME = "libnvidia-ml.so.1"
CAPS_MAJOR = 236
STATE_DIRECTORY = "/run/gpualloc"
BACKING_ROOT = "/run/fake-driver"  # holds the files that are bind-mounted at MOUNT_POINTS
MOUNT_POINTS = ("/proc/driver", "/proc/devices", "/sys/bus/pci", "/sys/class")
CUDA_CLIENTS_DIRECTORY = "/proc/driver/nvidia-uvm/gpus"
NVML_TOPOLOGY_SINGLE, NVML_TOPOLOGY_NODE, NVML_TOPOLOGY_SYSTEM = 10, 40, 50


class Symlink(str):
    """The target of a symbolic link, as a value in a map from paths to file contents."""


def format_counted_list(numbers):
    return " ".join(map(str, [len(numbers), *numbers]))


def get_topology_level(card, other_card):
    """Returns NVML's common ancestor level for the PCIe path between two cards."""
    if card.numa != other_card.numa:
        return NVML_TOPOLOGY_SYSTEM
    return NVML_TOPOLOGY_NODE if card.pcie_switch != other_card.pcie_switch else NVML_TOPOLOGY_SINGLE


def format_machine_file(library):
    """Returns the text of the `machine` file, which the library in tests/fake_nvml parses."""
    cards = [card for card in library.cards
             if card.vendor == "nvidia" and card.has_driver and not card.excluded]
    lines = [(library.init_code, int(library.prints_output), library.driver_version, library.start_ms,
              int(library.opens_serially))]
    for card in cards:
        topology_levels = [get_topology_level(card, other_card) for other_card in cards]
        lines += [(0, card.handle_code, card.query_code, card.domain, card.bus, card.minor, 0, 0,
                   card.memory_mib, card.used_mib, card.utilisation, card.compute_mode,
                   int(card.remap_pending), int(card.remap_failed), int(card.persistence),
                   int(card.slices is not None), card.process_list_code, card.fabric_status,
                   card.recovery_action, card.fabric_state, card.open_ms,
                   card.device_file, card.uuid, card.model),
                  map(format_counted_list, (card.pids, card.mps_client_pids, card.links, topology_levels))]
        for mig_slice in card.slices or ():
            lines += [(1, 0, card.query_code, card.domain, card.bus, card.minor, mig_slice.instance, 0,
                       mig_slice.memory_mib, *[0] * 12,
                       f"/dev/nvidia-caps/nvidia-cap{card.get_capability_minors(mig_slice)[1]}",
                       mig_slice.uuid, f"{card.model} MIG {mig_slice.profile}"),
                      map(format_counted_list, (mig_slice.pids, [], [], []))]
    return "".join(" ".join(map(str, line)) + "\n" for line in lines)


def format_properties(**values):
    return "".join(f"{name} {value}\n" for name, value in values.items())


def build_pci_files(card):
    root_bus = 0x80 * card.numa + card.pcie_switch
    directory = (f"/sys/devices/pci0000:{root_bus:02x}/0000:{root_bus:02x}:01.0/0000:f0:00.0"
                 f"/0000:f1:{card.minor:02x}.0/{card.pci_address}")
    config_header = b"\xde\x10\xb2\x20\x06\x04\x10\x00\xa1\x00\x02\x03"
    is_lost = GPU_IS_LOST in (card.handle_code, card.query_code)
    return {f"{directory}/config": b"\xff" * len(config_header) if is_lost else config_header,
            f"{directory}/vendor": "0x1002\n" if card.vendor == "amd" else "0x10de\n",
            f"{directory}/class": "0x030200\n",
            **({f"{directory}/product_name": f"{card.model}\n"} if card.vendor == "amd" else {}),
            f"{directory}/numa_node": f"{card.numa}\n",
            f"{directory}/local_cpulist": f"{card.local_cpus}\n",
            f"/sys/bus/pci/devices/{card.pci_address}": Symlink(BACKING_ROOT + directory)}


def build_nvidia_files(card):
    files = {
        f"/proc/driver/nvidia/gpus/{card.pci_address}/information":
            f"Model: \t\t {card.model}\nIRQ:   \t\t 90\nGPU UUID: \t {card.uuid}\n"
            f"Bus Location: \t {card.pci_address}\nDevice Minor: \t {card.minor}\n"
            f"GPU Excluded:\t {'Yes' if card.excluded else 'No'}\n",
        f"/sys/bus/pci/drivers/nvidia/{card.pci_address}": Symlink(f"../../devices/{card.pci_address}"),
        card.device_file: (195, card.minor), "/dev/nvidiactl": (195, 255), "/dev/nvidia-modeset": (195, 254),
        "/dev/nvidia-uvm": (235, 0)}
    if card.is_cuda_client_listed and (card.pids or any(mig_slice.pids for mig_slice in card.slices or ())):
        files[f"{CUDA_CLIENTS_DIRECTORY}/{card.uuid}/info"] = ""
        files[f"{CUDA_CLIENTS_DIRECTORY}/{card.minor + 1}"] = Symlink(card.uuid)
    for mig_slice in card.slices or ():
        instance = f"/proc/driver/nvidia/capabilities/gpu{card.minor}/mig/gi{mig_slice.instance}"
        for directory, minor in zip((instance, f"{instance}/ci0"), card.get_capability_minors(mig_slice)):
            files[f"{directory}/access"] = f"DeviceFileMinor: {minor}\nDeviceFileMode: 292\n"
            files[f"/dev/nvidia-caps/nvidia-cap{minor}"] = (CAPS_MAJOR, minor)
    return files


def build_amd_files(card, card_index):
    """KFD nodes 0 and 1 are CPUs, so the card is node `card_index` + 2."""
    nodes, gpu_id = "/sys/class/kfd/kfd/topology/nodes", 40000 + card.minor
    node, device = f"{nodes}/{card_index + 2}", f"/sys/class/drm/renderD{128 + card.minor}/device"
    files = {
        **{f"{nodes}/{cpu_node}/properties": format_properties(cpu_cores_count=64, simd_count=0)
           for cpu_node in (0, 1)},
        f"{node}/properties": Symlink(card.device_file) if card.access_denied else format_properties(
            cpu_cores_count=0, simd_count=416, gfx_target_version=card.gfx_version,
            location_id=card.bus << 8 | card.partition,
            domain=card.domain, drm_render_minor=128 + card.minor, unique_id=int(card.uuid[4:], 16)),
        f"{node}/gpu_id": f"{gpu_id}\n",
        f"{node}/mem_banks/0/properties": format_properties(heap_type=1, size_in_bytes=card.memory_mib << 20),
        f"{node}/io_links/0/properties": format_properties(type=2, node_to=card.numa, weight=20),
        **({} if card.partition else {f"{device}/product_name": f"{card.model}\n"}),
        f"{device}/gpu_busy_percent": f"{card.utilisation}\n",
        f"{device}/mem_info_vram_used": f"{card.used_mib << 20}\n",
        f"{device}/drm/card{card.minor}/dev": f"226:{card.minor}\n",
        card.device_file: (226, 128 + card.minor), f"/dev/dri/card{card.minor}": (226, card.minor),
        "/dev/kfd": (234, 0)}
    for link_index, peer_index in enumerate(set(card.links), 1):
        files[f"{node}/io_links/{link_index}/properties"] = format_properties(
            type=11, node_to=peer_index + 2, weight=15, max_bandwidth=50000 * card.links.count(peer_index))
    for pid in card.pids:
        files[f"/sys/class/kfd/kfd/proc/{pid}/queues/{card_index}/gpuid"] = str(gpu_id)
    return files


class FakeLibrary:
    """A copy of the fake NVML library in `directory`, without the files in /proc, /sys and /dev.

    The copy has mode 0644, so it passes gpualloc's trust check whatever the build directory's owner and mode.
    `version` is "" (current), "535" (longer process records) or "old" (few functions). `log_calls` enables
    pop_calls.
    """

    def __init__(self, directory, cards=None, version="", log_calls=True):
        self.cards = make_pcie_cards() if cards is None else cards
        self.init_code = 0  # result of nvmlInit
        self.prints_output = False  # if true, every call prints to stdout and stderr
        self.driver_version = {"": 580, "535": 535, "old": 340}[version]
        self.start_ms = 0  # added to nvmlInit for one process at a time, as without persistence mode
        self.opens_serially = False  # if true, a process opens one card at a time
        self._popped_call_count = 0
        self.directory = Path(directory)
        self.path = self.directory / LIBRARY_NAME
        self._write_file(self.path, (BUILD_DIR / "tests/fake_nvml" / version / LIBRARY_NAME).read_bytes())
        if log_calls:
            self._write_file(self.directory / "calls", b"", 0o666)
        self.apply()

    def _write_file(self, path, content, mode=0o644):
        path.write_bytes(content)
        path.chmod(mode)

    def _read_file(self, path):
        return path.read_text()

    def _rename_file(self, old_path, new_path):
        old_path.rename(new_path)

    def apply(self):
        """Publishes changes to `cards` and the other attributes to processes that start later."""
        text = format_machine_file(self)
        self._write_file(self.directory / "machine.new", text.encode())
        self._rename_file(self.directory / "machine.new", self.directory / "machine")

    def update(self, card_index=None, **fields):
        """Sets and applies fields of one card or, without `card_index`, of the driver."""
        for name, value in fields.items():
            setattr(self if card_index is None else self.cards[card_index], name, value)
        self.apply()

    def pop_calls(self):
        """Returns the names of the NVML functions called since the last pop_calls."""
        # The log is never truncated: that would lose the calls that a running process appends meanwhile.
        names = self._read_file(self.directory / "calls").split()[self._popped_call_count:]
        self._popped_call_count += len(names)
        return names


class FakeDriver(FakeLibrary):
    """The complete driver, at most one per Host. `procfs=False` omits /proc and /sys files, as on WSL."""

    def __init__(self, host, cards=None, version="", log_calls=True, procfs=True):
        self.host, self.procfs, self._files = host, procfs, {}
        host.write(
            f"{BACKING_ROOT}/proc/devices", f"Character devices:\n195 nvidia\n{CAPS_MAJOR} nvidia-caps\n")
        if procfs:
            host.mkdir(BACKING_ROOT + CUDA_CLIENTS_DIRECTORY)
        super().__init__("/usr/local/lib", cards, version, log_calls)
        mount_commands = (f"[ -e {BACKING_ROOT}{path} ] || mkdir -p {BACKING_ROOT}{path}; "
                          f"mount --bind {BACKING_ROOT}{path} {path}" for path in MOUNT_POINTS)
        host.run(f"set -e; {'; '.join(mount_commands)}; ldconfig -X", check=True)

    def _write_file(self, path, content, mode=0o644):
        self.host.write(path, content, mode)

    def _read_file(self, path):
        return self.host.read(path)

    def _rename_file(self, old_path, new_path):
        self.host.call(os.rename, str(old_path), str(new_path))

    def _remove_file(self, path):
        """Removes `path` and each parent directory that becomes empty, except the permanent ones."""
        self.host.call(os.unlink, path)
        permanent_paths = [BACKING_ROOT + directory for directory in (*MOUNT_POINTS, CUDA_CLIENTS_DIRECTORY)]
        while (path := os.path.dirname(path)) not in permanent_paths and not self.host.listdir(path):
            self.host.call(os.rmdir, path)

    def _sync_files(self, files):
        """Makes the host's files match `files`, which maps paths to contents, a Symlink or (major, minor)."""
        files = {path if path.startswith("/dev/") else BACKING_ROOT + path: content
                 for path, content in files.items()}
        for path, content in self._files.items():
            if files.get(path) != content and (path not in files or isinstance(content, (tuple, Symlink))):
                self._remove_file(path)
        for path, content in files.items():
            if self._files.get(path) == content:
                continue
            if isinstance(content, tuple):
                self.host.mknod(path, *content)
            elif isinstance(content, Symlink):
                self.host.mkdir(os.path.dirname(path))
                self.host.remove(path)
                self.host.call(os.symlink, str(content), path)
            else:
                self.host.write(path, content)
        self._files = files

    def apply(self):
        super().apply()
        files = {} if self.procfs else {"/dev/dxg": (10, 127)}
        for card_index, card in enumerate(self.cards):
            if not card.partition:
                files |= build_pci_files(card)
            if card.has_driver:
                is_amd = card.vendor == "amd"
                files |= build_amd_files(card, card_index) if is_amd else build_nvidia_files(card)
        self._sync_files(
            {path: content for path, content in files.items() if self.procfs or path.startswith("/dev/")})

    def expire_health(self):
        """Removes gpualloc's health caches, as if they had expired, so that a new fault is seen at once."""
        for name in self.host.listdir(STATE_DIRECTORY):
            if ".health." in name:
                self.host.remove(f"{STATE_DIRECTORY}/{name}")

    def reload(self):
        """Simulates a driver reload: removes every file, then recreates them from `cards`."""
        self._sync_files({})
        self.apply()
