"""The Grid Engine that the cells run: Debian's, or the Open Cluster Scheduler in $GPUALLOC_OCS_ROOT.

That variable names an installed distribution: a directory with bin, lib, util and utilbin.
"""
import os
import platform

OCS_ROOT = os.environ.get("GPUALLOC_OCS_ROOT", "")
IS_OCS = bool(OCS_ROOT)

SGE_ROOT = "/var/lib/gridengine"
SPOOL_DIR = "/var/spool/gridengine"
OCS_MOUNT_POINT = "/opt"
OCS_ARCHITECTURE = "lx-" + {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
# Debian's commands in /usr/bin are wrapper scripts, about ten times slower than the binaries.
BINARY_DIR = f"{OCS_MOUNT_POINT}/bin/{OCS_ARCHITECTURE}" if IS_OCS else "/usr/lib/gridengine"
SHARED_DIRECTORIES = {OCS_MOUNT_POINT: OCS_ROOT} if IS_OCS else {}

BOOTSTRAP_PATH = f"{SGE_ROOT}/default/common/bootstrap"
OCS_SPOOLING_PARAMETERS = f"{SGE_ROOT}/default/common;{SPOOL_DIR}/qmaster"
DEBIAN_SHARE_DIR = "/usr/share/gridengine"


def is_installed():
    directory = f"{OCS_ROOT}/bin/{OCS_ARCHITECTURE}" if IS_OCS else BINARY_DIR
    return all(os.path.exists(f"{directory}/{daemon}") for daemon in ("sge_qmaster", "sge_execd"))


def run_ocs_installer_function(host, name):
    """Returns the output of a function of the installer that prints a default file."""
    env = {"ECHO": "echo", "ADMINUSER": "sgeadmin", "CFG_DEFAULT_DOMAIN": "none",
           "IGNORE_FQDN_DEFAULT": "true", "SPOOLING_METHOD": "classic", "SPOOLING_LIB": "libspoolc",
           "SPOOLING_ARGS": OCS_SPOOLING_PARAMETERS, "SGE_ROOT_VAL": OCS_MOUNT_POINT,
           "QMDIR": f"{SPOOL_DIR}/qmaster", "PRODUCT_MODE": "none", "CFG_EXE_SPOOL": f"{SPOOL_DIR}/execd",
           "MAILER": "/bin/true", "XTERM": "/bin/false", "CFG_MAIL_ADDR": "none",
           "CFG_GID_RANGE": "65400-65500"}
    env |= {f"{client}_{role}": "builtin" for client in ("QLOGIN", "RLOGIN", "RSH")
            for role in ("COMMAND", "DAEMON")}
    script_path = f"{OCS_MOUNT_POINT}/util/install_modules/inst_qmaster.sh"
    return host.check_output(f". {script_path}; {name}", env=env) + "\n"


def prepare_root(host):
    """Makes SGE_ROOT on `host` use the distribution, and writes the cell's bootstrap file."""
    if not IS_OCS:
        host.write(BOOTSTRAP_PATH, host.read(f"{DEBIAN_SHARE_DIR}/default-bootstrap"))
        return
    host.check_output(f"""set -e
        mount -o remount,bind,ro {OCS_MOUNT_POINT}
        cd {SGE_ROOT}; rm -rf bin lib util utilbin; ln -s {OCS_MOUNT_POINT}/{{bin,lib,util,utilbin}} .""")
    host.write(BOOTSTRAP_PATH, run_ocs_installer_function(host, "PrintBootstrap"))
    # Jobs would otherwise find Debian's clients, which cannot talk to this qmaster.
    host.check_output(f"ln -s {BINARY_DIR}/q{{rsh,stat}} /usr/local/bin")


def read_default_config(host):
    if IS_OCS:
        return run_ocs_installer_function(host, "PrintConf")
    return host.read(f"{DEBIAN_SHARE_DIR}/default-configuration")


def initialize_qmaster_spool(host, config_path):
    if IS_OCS:
        tool_dir, resource_dir = f"{OCS_MOUNT_POINT}/utilbin/{OCS_ARCHITECTURE}", OCS_MOUNT_POINT
        init_command = f"{tool_dir}/spoolinit classic libspoolc '{OCS_SPOOLING_PARAMETERS}' init"
        load_command = f"{tool_dir}/spooldefaults"
    else:
        resource_dir, load_command = DEBIAN_SHARE_DIR, "spooldefaults.bin"
        init_command = f"spoolinit berkeleydb libspoolb {SPOOL_DIR}/spooldb init"
    host.check_output(f"""set -e
        export LD_LIBRARY_PATH={BINARY_DIR}
        {init_command}
        {load_command} configuration {config_path}
        {load_command} complexes {resource_dir}/util/resources/centry
        {load_command} usersets {resource_dir}/util/resources/usersets
        {load_command} managers root sgeadmin""", user="sgeadmin")
