"""The life cycle of a package with --setup on a real Grid Engine: install, upgrade, remove, undo, purge."""
from support.install_methods import DEB, prepare_clean_host, find_installed_paths

FIND_SENSOR_COMMAND = "pgrep -f 'gpualloc --load-senso[r]'"


def test_deb_life_cycle_keeps_jobs_working_and_leaves_no_files(package_paths, cell):
    host = cell.master
    prepare_clean_host(host, package_paths.values())
    DEB.install(host)
    host.write("/etc/gpualloc/default.data", "GPU=2 NVML=none\n")
    host.check_output("gpualloc --setup --yes && gpualloc --check", timeout=120)

    old_sensor_pid = host.check_output(FIND_SENSOR_COMMAND)
    DEB.install(host)
    host.wait_until(lambda: host.run(FIND_SENSOR_COMMAND).stdout.strip() not in ("", old_sensor_pid),
                    "the load sensor to restart")
    host.check_output("gpualloc --check")

    DEB.remove(host)
    assert "node1.undo" in DEB.purge(host).stderr
    assert cell.qsub("echo $CUDA_VISIBLE_DEVICES", "-l gpu=2").wait() == "0,1\n"

    host.check_output("sh /etc/gpualloc/node1.undo", timeout=120)
    assert DEB.purge(host).returncode == 0
    assert find_installed_paths(host) == set()
    assert cell.get_queues_in_error() == []
