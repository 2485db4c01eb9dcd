#!/bin/bash
# The job script of the soak test. Usage: job.sh NAME GPU_COUNT TYPE SECONDS
#
# Verifies exclusive use of its GPUs by locking one file per GPU. Child processes inherit the locks, so a GPU
# that is granted again while an orphan survives is detected too. Events go to a log that all jobs share.
name=$1 expected_count=$2 job_type=$3 seconds=$4
[[ $job_type = array ]] && name+=.$SGE_TASK_ID
log_event() { echo "$name $*" >>/home/soak.log; }
log_event started "$(hostname)" $PPID $$

uuids=${NVIDIA_VISIBLE_DEVICES-unset}
[[ $uuids = none ]] && uuids=
device_files=()
for uuid in ${uuids//,/ }; do
    read -r device_file <"/run/soak/$uuid" || log_event violation "has $uuid, which is not a GPU of this host"
    device_files+=("$device_file")
    exec {lock_fd}<"/run/soak/$uuid"
    flock -n "$lock_fd" || log_event violation "shares $device_file with another job"
done
[[ ${#device_files[@]} = "$expected_count" ]] ||
    log_event violation "has ${#device_files[@]} GPUs, expected $expected_count"
access=$(print-device-access) && [[ $access != "accessible=${device_files[*]}" ]] &&
    log_event violation "was granted ${device_files[*]}, but $access"

case $job_type in
parallel)
    slave_host=$(awk 'NR == 2 { print $1 }' "$PE_HOSTFILE")
    for task in 1 2; do
        qrsh -inherit -nostdin -V "$slave_host" \
            /usr/local/bin/soak-job "$name/$task" "$expected_count" plain "$seconds"
    done
    ;;
steps)
    for _ in 1 2 3; do
        # An exit status of 128 or more is an injected signal.
        # shellcheck disable=SC2016
        gpualloc -n 1 --wait -- sh -c 'flock -n "$TMPDIR/$NVIDIA_VISIBLE_DEVICES" sleep 0.1' ||
            { [[ $? -lt 128 ]] && log_event violation "has a step that failed"; } &
    done
    wait
    ;;
orphan) setsid sleep 600 </dev/null >/dev/null 2>&1 & ;;
esac
sleep "$seconds"
log_event finished
