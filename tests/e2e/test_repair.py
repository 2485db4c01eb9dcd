"""--repair without a scheduler rebuilds the ledger from its readable records and the running processes."""
from support.lab import LEDGER_PATH


def test_repair_of_corrupt_ledger_saves_copy_and_rebuilds(lab):
    shell = lab.start("X=$(gpualloc --job shell); echo; read")
    shell.readline()
    exited_holder, live_holder = lab.start_holder(), lab.start_holder("-n", "2", user="bob")
    exited_holder.wait()
    corrupted_ledger = lab.read_ledger().split(f"JOBID sh-{live_holder.pid}")[0] + "JOB\0\0"
    lab.host.write(LEDGER_PATH, corrupted_ledger)
    backup_path = lab.check_output("gpualloc --repair", user="root").split("\n")[0].split()[-1]
    assert lab.host.read(backup_path) == corrupted_ledger
    assert [(grant["user"], grant["gpus"]) for grant in lab.get_status()["grants"]] == [
        ("alice", [0]),
        ("bob", [2, 3]),
    ]
    live_holder.wait()
    assert lab.get_granted_gpus() == [0]


def test_missing_ledger_blocks_allocation_until_repair(lab):
    lab.start_holder("-n", "3")
    lab.host.remove("/run/gpualloc")
    result = lab.run_allocation(user="root")
    assert result.returncode == 74 and "was deleted" in result.stderr
    lab.check_output("gpualloc --repair", user="root")
    assert lab.run_allocation(user="bob").stdout == "3\n"


def test_repair_of_valid_ledger_changes_nothing(lab):
    lab.start_holder("-n", "0.5")
    lab.start_waiter("-n", "4")
    lab.start(["cat"], env={"CUDA_VISIBLE_DEVICES": "3"})
    ledger_before = lab.read_ledger()
    assert "1 of 4 GPUs in use" in lab.check_output("gpualloc --repair", user="root")
    assert lab.read_ledger() == ledger_before
