gpualloc(1)

# NAME

gpualloc, gpualloc-shepherd - allocate GPUs to jobs, shells and commands

# SYNOPSIS

*gpualloc* [*-n* _N_] [*--wait*[=_TIME_]] [_OPTION_...] [*--format* _FORMAT_]++
*gpualloc* [*-n* _N_] [*--wait*[=_TIME_]] [_OPTION_...] *--* _CMD_...++
*gpualloc* *--rank* *--* _CMD_...++
*gpualloc* *--current* [*--format* _FORMAT_]++
*gpualloc* *--status* | *--history* | *--check* | *--setup* | *--repair*++
*gpualloc* *--drain* _GPU_ *--reason* _TEXT_ | *--resume* _GPU_++
*gpualloc* *--prolog* | *--shepherd* | *--load-sensor*

# DESCRIPTION

*gpualloc* allocates free GPUs on this host. It runs _CMD_ on them, or prints
them as a value for *CUDA_VISIBLE_DEVICES*. Without arguments, it allocates one
GPU to the calling shell. To see the GPUs without allocating, use *--status*.

There is no daemon. Each allocation is recorded in a file, the node's _ledger_.

## Grants and holders

An allocation is called a _grant_. Its _holder_ is _CMD_, the shell or thread
that receives the output, or the Grid Engine job. The grant lasts until the
holder and every process that it then started have exited, including those that
detach. The next call can then allocate its GPUs.

_CMD_ runs under a supervisor. *gpualloc* returns when _CMD_ does, with its exit
status or signal, and relays every signal to it except SIGSTOP.

A grant's processes are recognised by the value of their RLIMIT_LOCKS
(*ulimit -x*), which *gpualloc* sets and Linux does not enforce.

## Steps

A call inside a grant gets its GPUs from that grant. Without *-n*, it gets all
of them. With *-n*, it gets a _step_: GPUs of the grant that no other step has.

## Repeated requests

A shell that repeats a request gets the same GPUs. If it makes a different
request, the new grant replaces the old one. If programs that it started after
the first request are still running, they keep the old GPUs and the shell gets
new ones. Programs that it started before the first request are not part of the
grant.

# OPTIONS

*-n* _N_
	The number of GPUs. The default is all GPUs of the enclosing job or grant,
	and otherwise 1. A value below 1, such as 0.5, is a fraction of a GPU that
	other fractions can share. Fractions are for accounting only: nothing limits
	the memory or compute time of each program.

*--wait*[=_TIME_]
	Wait in the queue until the GPUs are free, for at most _TIME_ if it is given:
	90s, 10m, 2h, 1d or 1:30:00. Waiters are served in order of arrival, and each
	gets all of its GPUs at once. A waiter is skipped while its process is
	stopped, or while too few GPUs are in service for it.

*--model* _TEXT_
	Use only GPUs whose model name contains these whole words, in this order
	(A100, rtx4090, a100_80gb), or MIG slices with this profile (1g.10gb).

*--min-memory* _SIZE_
	Use only GPUs with at least this much memory. 40G is decimal, so it matches a
	card that is sold as 40 GB. 40GiB is binary. A size in whole G accepts 0.5%
	less. A GPU that uses the system's memory passes any size.

*--devices* _LIST_
	Use only these GPUs, such as 0,2 or 4-7. The indexes are those of *--status*,
	but start at 0 inside a job with device isolation. This option does not set
	the number of GPUs.

*--job* _NAME_
	Label the grant. _NAME_ must begin with a letter. Grants with different
	labels are separate, even in one shell. Using another holder's label does not
	give access to that holder's grant. With *--current*, print the grant with
	this label.

*--pid* _PID_
	Make this process the holder, and include the programs that it has already
	started. Unless you are root, the process must be yours. Use it if a script
	captures the output and passes it to a program other than a shell. A GPU on
	which this process already computes counts as free for it.

*--format* _FORMAT_
	*list* (indexes such as 0,1; the default), *uuid*, *ordinal* (positions from
	0, for NAMD's +devices), *sh* or *csh* (every variable, for *eval*), or
	*json*.

*--rank*
	Select one GPU of the enclosing grant by this process's local rank, or
	round-robin if no launcher has set a rank. Also bind the process to those of
	its allowed CPUs that are near the GPU, if there are any. If *LOCAL_RANK* is
	set, set it to 0, the index of that GPU.

*--current*
	Print the GPUs of the enclosing grant, without allocating.

*--dir* _DIR_
	Keep the data file and all state in _DIR_. This needs neither root nor an
	installation, but the directory's users must trust each other with the
	ledger. Several nodes can share one directory.

*-v*, *--verbose*
	Explain the decision on stderr.

*-h*, *--help*, *--version*
	Print a summary of the options, or the version.

# ADMINISTRATION

Only root can drain, resume, repair and set up. Under *--dir*, the directory's
owner can also drain, resume and repair.

*--status* [*--all*] [*--format* table|json|prometheus]
	Show the grants, the waiters, and each GPU that is drained, faulty, held but
	idle, or used outside any grant. *--all* shows every node of a shared
	*--dir*.

*--history* [*--format* table|json]
	List the grants that have ended, and the GPU-hours of each user.

*--drain* _GPU_ *--reason* _TEXT_, *--resume* _GPU_
	Take a GPU out of service, or return it to service. _GPU_ is an index, a PCI
	address or a UUID. A job that already has the GPU keeps it. A drain survives
	a reboot. Both commands log to syslog.

*--setup* [*--yes*]
	Configure this host, with or without Grid Engine. Prints the plan and asks
	for confirmation, unless *--yes* is given. Then prints a script that undoes
	the changes, and saves it as _/etc/gpualloc/NODE.undo_.

*--setup* *--undo*
	Revert the changes that the undo records on stdin describe. The undo script
	calls this, so run *sh* _/etc/gpualloc/NODE.undo_ instead of using it
	directly. The history files are kept.

*--check*
	Report each configuration problem with its fix. Exits 78 if there is any.

*--repair*
	Rebuild a corrupt or deleted ledger from the running jobs and processes.
	Keeps a copy of the corrupt file.

	It also finds processes whose grant the ledger lacks, and recovers their GPUs
	from the environment of their programs. Otherwise it lists them as unknown
	holders: end each one, or run *gpualloc --pid* _PID_ *--devices* _LIST_ for it.

*--prolog*, *--load-sensor*, *--shepherd* [*--* _WRAPPER_]
	Run as a Grid Engine hook. *gpualloc-shepherd* is a one-word form of
	*gpualloc --shepherd*, for use as shepherd_cmd. The wrapper passes arguments
	from execd, such as *-bg*, to the next program. Hooks log to syslog.

# ENVIRONMENT

gpualloc sets *CUDA_VISIBLE_DEVICES*, *CUDA_DEVICE_ORDER*, *GPU_DEVICE_ORDINAL*,
and the variables that container runtimes and AMD's runtime read. Under Grid
Engine it also sets *SGE_GPU*, *SGE_HGR_gpu* and, for each *RESOURCE*,
SGE\_HGR\_NAME. *--format sh* prints them all.

It reads these variables:

*GPUALLOC_DIR*
	The default for *--dir*. It is ignored by hooks, and on a machine where any
	of the directories under FILES exists.

*LOCAL_RANK*, *OMPI_COMM_WORLD_LOCAL_RANK*, *MV2_COMM_WORLD_LOCAL_RANK*, *MVP_COMM_WORLD_LOCAL_RANK*, *MPI_LOCALRANKID*, *PALS_LOCAL_RANKID*, *SLURM_LOCALID*
	The first of these that is set is the local rank for *--rank*.
	*SLURM_LOCALID* is ignored in a batch script and in a step with one task.

*SLURM_JOB_ID*, *PBS_JOBID*, *LSB_JOBID*, \_CONDOR\_SCRATCH\_DIR
	If one of these is set, the GPUs that the job's first process has in
	*CUDA_VISIBLE_DEVICES*, *ROCR_VISIBLE_DEVICES* or *HIP_VISIBLE_DEVICES* are
	the enclosing grant. Its ledger is in /tmp/gpualloc-UID, and *--dir* is
	ignored. A job without such a list gets no GPU.

*NO_COLOR*
	Disables colour in *--status*.

# EXIT STATUS

If an allocation fails, gpualloc prints *-1*, which hides every GPU, or does not
run _CMD_. The reason is on stderr.

With _CMD_, the exit status is the command's own, 127 if the command is not
found, or 126 if it cannot be executed.

[[ *Outcome*
:[ *Command line*
:[ *--prolog*
:[ *--shepherd*
|  success
:  0
:  0
:  the shepherd's
|  GPUs not free
:  75
:  99, after 10 s
:  25
|  impossible on this node
:  69
:  100
:  30
|  invalid command line
:  64
:  1
:  8
|  permission denied
:  77
:  1
:  8
|  invalid or untrusted data file
:  78
:  1
:  8
|  corrupt or unwritable state
:  74
:  1
:  8

Grid Engine requeues the job on 99 and 25, puts the job in error on 100 and 30,
and puts the queue in error on 1 and 8.

# FILES

_/etc/gpualloc_ has the configuration. _/run/gpualloc_ and _/var/lib/gpualloc_
have the state. See *gpualloc-formats*(5).

# SECURITY

The installed binary is setgid *gpualloc*, and only that group and root can
access the state. Users can therefore change only their own grants. gpualloc
drops the group permanently before it opens *--dir*, loads a driver library or
runs a command. Hooks do not trust the submitter's environment.

gpualloc rejects an installed data file or state directory that an ordinary user
could modify or replace. The error names the path and the fix.

A grant is enforced only by the device isolation (*FENCE*) of a Grid Engine job.
Elsewhere, a program that ignores its variables can open any GPU.

# EXAMPLES

Allocate two GPUs to this shell:

```
export CUDA_VISIBLE_DEVICES=$(gpualloc -n 2)
```

Wait for a GPU, and run a program on it:

```
gpualloc -n 1 --wait -- python train.py
```

Run many tasks on four GPUs, one task per GPU at a time:

```
ls *.in | xargs -P 8 -n 1 gpualloc -n 1 --wait -- ./solve
```

Give each rank of an MPI program one GPU:

```
gpualloc -n 2 -- mpirun -np 2 gpualloc --rank -- ./solve
```

# SEE ALSO

*gpufree*(1), *gpualloc-formats*(5)
