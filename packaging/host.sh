# shellcheck shell=sh
# Functions that prepare a host for gpualloc and clean it up. packaging/install sources this file, and each
# maintainer script of the .deb and the .rpm embeds it. It must contain no percent sign, which rpm would expand.

link_names='gpufree gpualloc-shepherd'
programs="gpualloc $link_names"

# Creates the group and the directories. Call it before installing the binary, which belongs to the group.
prepare_host() {
    getent group gpualloc >/dev/null || groupadd --system gpualloc
    [ -d /etc/gpualloc ] || mkdir -m 755 /etc/gpualloc
    install -d -o root -g gpualloc -m 2770 /run/gpualloc /var/lib/gpualloc
}

# Call it after installing the binary. execd restarts a load sensor whose modification time has changed.
restart_load_sensor() {
    touch -c /etc/gpualloc/load-sensor
}

# Succeeds if any data file sets HOOKS=yes.
has_hooks_enabled() {
    grep -qsiE '^[^#]*HOOKS[[:space:]]*=[[:space:]]*["'\'']?(yes|true|on|1)' /etc/gpualloc/*.data
}

# Succeeds if Grid Engine may still run a hook. A missing hook puts the queue in an error state and reruns a
# finished job. The cell's configuration is not sufficient to decide this: a site's own script may call
# gpualloc, and a running job keeps the epilog that was configured when it started.
is_needed_by_grid_engine() {
    grep -qsxE 'sge_(execd|shepherd)' /proc/[0-9]*/comm || has_hooks_enabled
}

# Usage: warn_binaries_kept BIN_DIRECTORY REMOVAL_COMMAND
warn_binaries_kept() {
    echo "gpualloc: Grid Engine may still call the programs in $1, so they stay installed. After the hooks" \
        "are removed from its configuration and their jobs have ended, run: $2" >&2
}

# Exits with status 1 if the hooks of --setup are configured, or if a job that started under hooks is running.
require_hooks_removed() {
    undo_script=/etc/gpualloc/$(uname -n | cut -d. -f1).undo
    if [ -e "$undo_script" ] && has_hooks_enabled; then
        echo "gpualloc: the hooks that --setup added are still configured in Grid Engine; run sh $undo_script," \
            "or delete that file if they are already removed, then purge again" >&2
        exit 1
    fi
    grep -lsx sge_shepherd /proc/[0-9]*/comm | while read -r comm_file; do
        process_directory=$(dirname "$comm_file")
        if grep -qs '^Uid:.0[^0-9]' "$process_directory/status" && [ -e "$process_directory/cwd/gpualloc.grant" ]; then
            job_id=$(basename "$(readlink "$process_directory/cwd")")
            echo "gpualloc: job $job_id began under gpualloc's hooks and needs them to finish;" \
                "purge again after it has ended" >&2
            exit 1
        fi
    done
}

# Usage: link_programs BIN_DIRECTORY
link_programs() {
    for link in $link_names; do [ "$(readlink "$1/$link")" = gpualloc ] || ln -sfT gpualloc "$1/$link"; done
}

# Usage: remove_programs BIN_DIRECTORY
remove_programs() {
    for program in $programs; do rm -f "$1/$program"; done
}

# Deletes the configuration and the state, unless an installation in /usr or /usr/local still uses them.
# The group is kept so that its GID is not reassigned.
remove_state() {
    [ -e /usr/bin/gpualloc ] || [ -e /usr/local/bin/gpualloc ] ||
        rm -rf /etc/gpualloc /run/gpualloc /var/lib/gpualloc
}
