"""Recreates a host as `gpualloc --setup` of version 0.1.0 left it.

tests/data/setup-0.1.0 holds that version's /etc/gpualloc, for a host without Grid Engine (lab) and for an
execution host whose global shepherd_cmd is SITE_WRAPPER_PATH (cell). Do not edit those files.
"""
from support.host import SOURCE_DIR
from support.setup_helpers import BINARY_PATH

SITE_WRAPPER_PATH = "/usr/local/site/wrapper"
RELEASED_HOST_CONFIGURATION = {"prolog": "root@/usr/local/bin/gpualloc --prolog",
                               "epilog": "root@/usr/local/bin/gpufree --epilog",
                               "shepherd_cmd": "/etc/gpualloc/shepherd",
                               "load_sensor": "/etc/gpualloc/load-sensor"}


def install_released_setup_files(host, host_type):
    """Call it after install_files_only. `host_type` is "lab" or "cell"."""
    host.run(f"""set -e; groupadd --system gpualloc
        chgrp gpualloc {BINARY_PATH}; chmod 2755 {BINARY_PATH}
        install -d -g gpualloc -m 2770 /run/gpualloc /var/lib/gpualloc""", check=True)
    host.write("/etc/tmpfiles.d/gpualloc.conf",
               "d /run/gpualloc 2770 root gpualloc -\nd /var/lib/gpualloc 2770 root gpualloc -\n")
    for path in (SOURCE_DIR / "tests/data/setup-0.1.0" / host_type).iterdir():
        contents = path.read_text()
        host.write(f"/etc/gpualloc/{path.name}", contents, 0o755 if contents.startswith("#!") else 0o644)
    if host_type == "cell":
        host.run("""set -e; ln -s /usr/local/share/gpualloc/gpualloc.sh /etc/profile.d/
            ln -s /usr/local/share/gpualloc/gpualloc.csh /etc/csh/login.d/""", check=True)
