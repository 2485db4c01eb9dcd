"""Installing, upgrading and removing each package on a host without a scheduler."""
import pytest

from support.install_methods import (DEB, PROGRAMS, RPM, STATE_DIRECTORIES, TARBALL, assert_installed_files,
                                     assert_replaced_atomically, assert_users_share_gpus,
                                     find_installed_paths, start_shell_holder)

for_each_install_method = pytest.mark.parametrize("install_method", [DEB, RPM, TARBALL], ids=str)
RETAINED_PATHS = {"/etc/gpualloc", *STATE_DIRECTORIES}


@for_each_install_method
def test_install_creates_files_and_allocates_gpus(clean_host, install_method):
    install_method.install(clean_host)
    assert_installed_files(clean_host, install_method.prefix)
    assert_users_share_gpus(clean_host)


@for_each_install_method
def test_install_recreates_state_directory_at_boot(clean_host, install_method):
    install_method.install(clean_host)
    clean_host.remove("/run/gpualloc")
    clean_host.check_output("systemd-tmpfiles --create --boot --prefix=/run/gpualloc")
    assert clean_host.check_output("stat -c '%a %U:%G' /run/gpualloc") == "2770 root:gpualloc"
    assert_users_share_gpus(clean_host)


@for_each_install_method
def test_upgrade_is_atomic_and_keeps_grants_and_edits(clean_host, install_method):
    install_method.install(clean_host)
    clean_host.write("/etc/gpualloc/default.data", "GPU=2\n")
    clean_host.write("/etc/profile.d/gpualloc.sh", "# local edit\n")
    _, held_gpu = start_shell_holder(clean_host, "alice")
    old_stat = clean_host.stat(f"{install_method.prefix}/bin/gpualloc")
    with assert_replaced_atomically(clean_host, f"{install_method.prefix}/bin"):
        install_method.install(clean_host)
    new_stat = clean_host.stat(f"{install_method.prefix}/bin/gpualloc")
    assert new_stat.st_ino != old_stat.st_ino
    assert (new_stat.st_mode, new_stat.st_gid) == (old_stat.st_mode, old_stat.st_gid)
    assert {held_gpu, start_shell_holder(clean_host, "bob")[1]} == {"0", "1"}
    assert clean_host.read("/etc/profile.d/gpualloc.sh") == "# local edit\n"


@for_each_install_method
def test_remove_keeps_state_for_reinstall(clean_host, install_method):
    install_method.install(clean_host)
    clean_host.write("/etc/gpualloc/default.data", "GPU=2  # not HOOKS=yes\n")
    _, held_gpu = start_shell_holder(clean_host, "alice")
    install_method.remove(clean_host)
    login_scripts = {"/etc/profile.d/gpualloc.sh", "/etc/csh/login.d/gpualloc.csh"}
    assert find_installed_paths(clean_host) - login_scripts == RETAINED_PATHS
    assert clean_host.run(["bash", "-lc", "true"], user="bob").stderr == ""
    install_method.install(clean_host)
    assert {held_gpu, start_shell_holder(clean_host, "bob")[1]} == {"0", "1"}


@for_each_install_method
def test_remove_with_hooks_enabled_keeps_programs(clean_host, install_method):
    install_method.install(clean_host)
    clean_host.write("/etc/gpualloc/node1.data", 'nvml=/lib/nvml.so hooks = "True"\r\n')
    assert "so they stay" in install_method.remove(clean_host).stderr
    program_paths = {f"{install_method.prefix}/bin/{program}" for program in PROGRAMS}
    assert find_installed_paths(clean_host) >= program_paths
    clean_host.write("/etc/gpualloc/node1.data", "GPU=2\n")
    assert start_shell_holder(clean_host, "alice")[1] == "0"
    with assert_replaced_atomically(clean_host, f"{install_method.prefix}/bin"):
        install_method.install(clean_host)
    assert start_shell_holder(clean_host, "bob")[1] == "1"
    install_method.remove(clean_host)
    assert not any("/bin/" in path for path in find_installed_paths(clean_host))


@pytest.mark.parametrize("install_method", [DEB, TARBALL], ids=str)
def test_purge_leaves_no_files(clean_host, install_method):
    install_method.install(clean_host)
    clean_host.write("/etc/gpualloc/default.data", "GPU=2 HOOKS=yes\n")
    assert install_method.purge(clean_host).returncode == 0
    assert find_installed_paths(clean_host) == set()
    assert "gpu" not in clean_host.check_output("dpkg-statoverride --list; dpkg-divert --list")


@pytest.mark.parametrize("install_method", [DEB, TARBALL], ids=str)
def test_purge_is_refused_until_setup_is_undone(clean_host, install_method):
    install_method.install(clean_host)
    clean_host.write("/etc/gpualloc/node1.data", "HOOKS=yes\n")
    clean_host.write("/etc/gpualloc/node1.undo", "")
    result = install_method.purge(clean_host)
    assert result.returncode != 0 and "run sh /etc/gpualloc/node1.undo" in result.stderr
    assert clean_host.exists(f"{install_method.prefix}/bin/gpufree")
    clean_host.remove("/etc/gpualloc/node1.undo")
    assert install_method.purge(clean_host).returncode == 0
    assert find_installed_paths(clean_host) == set()


def test_purge_keeps_state_of_other_installation(clean_host):
    TARBALL.install(clean_host)
    DEB.install(clean_host)
    clean_host.write("/etc/gpualloc/default.data", "GPU=2\n")
    _, held_gpu = start_shell_holder(clean_host, "alice")
    assert TARBALL.purge(clean_host).returncode == 0
    assert {held_gpu, start_shell_holder(clean_host, "bob")[1]} == {"0", "1"}


def test_installer_ignores_umask_and_rejects_invalid_usage(clean_host):
    clean_host.check_output("tar -C /tmp -xzf gpualloc-*.tar.gz")
    install = "/tmp/gpualloc-*/install"
    assert clean_host.run(install, user="alice").returncode == 77
    assert clean_host.run(f"{install} --force").returncode == 64
    assert clean_host.run(f"{install} /nowhere").returncode == 66
    assert find_installed_paths(clean_host) == set()
    clean_host.check_output(f"umask 077; {install}")
    assert_installed_files(clean_host, TARBALL.prefix)


def test_status_as_root_creates_missing_state_directory(clean_host):
    TARBALL.install(clean_host)
    clean_host.write("/etc/gpualloc/default.data", "GPU=2\n")
    clean_host.remove("/run/gpualloc")
    clean_host.check_output("gpualloc --status")
    assert_users_share_gpus(clean_host)


@pytest.mark.parametrize("login_shell", ["bash -l", "tcsh -l"])
@pytest.mark.parametrize("install_method", [DEB, TARBALL], ids=str)
def test_login_shell_exports_current_grant(clean_host, install_method, login_shell):
    install_method.install(clean_host)
    clean_host.write("/etc/gpualloc/default.data", "GPU=2\n")
    command = f"gpualloc --devices 1 -- timeout 60 env -u CUDA_VISIBLE_DEVICES {login_shell}"
    output = clean_host.check_output(command, user="alice", input="printenv CUDA_VISIBLE_DEVICES\n")
    assert "1" in output.splitlines()


@for_each_install_method
def test_upgrade_touches_load_sensor_to_restart_it(clean_host, install_method):
    install_method.install(clean_host)
    assert not clean_host.exists("/etc/gpualloc/load-sensor")
    clean_host.check_output("touch -d @0 /etc/gpualloc/load-sensor")
    install_method.install(clean_host)
    assert clean_host.stat("/etc/gpualloc/load-sensor").st_mtime > 0
