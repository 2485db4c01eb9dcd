# shellcheck shell=bash
# Times the stages of a script. Sourced by .ci/run and by the scripts that it calls.

# Usage: format_duration SECONDS
format_duration() {
    printf '%d:%02d' $(($1 / 60)) $(($1 % 60))
}

# Usage: run_stage NAME COMMAND...
# Runs COMMAND, prints its wall time and returns its exit status. If GPUALLOC_STAGE_LOG names a file, the
# result is also appended to it. `set -e` does not apply inside COMMAND if it is a shell function.
run_stage() {
    local name=$1 start_time=$SECONDS exit_status=0 result=ok summary_line
    shift
    echo "== $name"
    "$@" || exit_status=$?
    [ $exit_status = 0 ] || result="FAILED with exit status $exit_status"
    printf -v summary_line '%-28s %6s  %s' "$name" "$(format_duration $((SECONDS - start_time)))" "$result"
    echo "== $summary_line"
    [ -z "${GPUALLOC_STAGE_LOG:-}" ] || echo "$summary_line" >>"$GPUALLOC_STAGE_LOG"
    return $exit_status
}
