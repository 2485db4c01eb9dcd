gpufree(1)

# NAME

gpufree - release allocated GPUs

# SYNOPSIS

*gpufree* [*--job* _ID_ | *--pid* _PID_] [*--force*] [*--dir* _DIR_] [*-v*]++
*gpufree* *--epilog*

# DESCRIPTION

*gpufree* releases the GPUs that the calling shell or job script allocated with
*gpualloc*(1). It does not release GPUs that a Grid Engine hook allocated, and
steps that are still running keep their GPUs. It succeeds if there is nothing to
release.

GPUs are released automatically when their holder exits, so *gpufree* is needed
only to release them earlier. It does not terminate programs or change the
shell's variables.

If a program of the grant is still running, the grant ends only when that
program exits. *gpufree* then names the program on stderr, and succeeds. In a
process with several threads, it leaves the grants of other running threads.

# OPTIONS

*--job* _ID_
	Release the grant with this id, as shown by *gpualloc --status*, or your
	grants with this label. Only root can release another user's grant.

*--pid* _PID_
	Release the GPUs that were allocated with *gpualloc --pid* _PID_.

*--force*
	End the grant even if its programs are running, or a hook created it. The
	programs are not signalled, so another job may get the same GPUs. Only root,
	or the owner of the *--dir* directory, can use it.

*--epilog*
	Run as Grid Engine's epilog: kill the processes that remain in the job's
	cgroup, and release the job's GPUs. Always exits 0, and logs to syslog.

*--dir* _DIR_, *-v*, *--verbose*, *-h*, *--help*, *--version*
	The same as for *gpualloc*(1).

# EXIT STATUS

*0*
	Success.

*64*
	Invalid command line.

*74*
	Corrupt or unwritable state.

*75*
	Timeout while waiting for the ledger's lock.

*77*
	Permission denied.

# EXAMPLES

Allocate a GPU under a label, and release it by that label:

```
export CUDA_VISIBLE_DEVICES=$(gpualloc --job tuning)
python train.py
gpufree --job tuning
```

# SEE ALSO

*gpualloc*(1), *gpualloc-formats*(5)
