gpualloc-formats(5)

# NAME

gpualloc-formats - the data file, ledger, drains and history of gpualloc

# FILES

_NODE_ is normally the host name up to its first dot; see *NODE NAME*. With
*--dir*, all files are in that directory, which must not have the sticky bit.

_/etc/gpualloc/NODE.data_, or else _default.data_
	The data file, which configures the node. If none exists, gpualloc uses the
	GPUs that the driver reports. The names are tried in this order: the full
	host name, the short host name, both as they were when _NODE_ was chosen, and
	_default_.

_/etc/gpualloc/NODE.undo_
	The script that undoes *gpualloc --setup*.

_/run/gpualloc/NODE.alloc_
	The ledger, which lists the current grants and waiters.

_/var/lib/gpualloc/NODE.drains_, _NODE.history_, _NODE.history.1_
	The drained GPUs and the history. They survive a reboot.

_/var/lib/gpualloc/NODE.history.spill_, _NODE.history.spill.TIME.PID_
	History lines from callers with a low hard file size limit. *--history*
	includes them, and the next caller that can append to the history merges
	them into it.

_/var/lib/gpualloc/NODE.running_
	A copy of the running grants, as history lines. After a reboot, they are
	appended to the history. It is not used with *--dir*.

_/var/lib/gpualloc/NODE.boot_
	The id of the boot in which the ledger was created. It distinguishes a
	deleted ledger from one that has not been created yet.

_/run/gpualloc/NODE.gpus.UID_
	That user's cache of the GPU inventory. It is safe to delete.

_/run/gpualloc/NODE.health.UID_, _/run/gpualloc/NODE.probe.UID_
	That user's recent health results, and the lock with which the user's calls
	share a probe. They are safe to delete.

Files whose names end in _.lock_ or contain _.new._ are used during updates.

# NODE NAME

The first call of a boot records _NODE_, and later calls ignore a change of the
host name. The records are symbolic links with the target _NODE_/_HOST_, where
_HOST_ is the full host name.

_/run/gpualloc/.node_; with *--dir*, _.node.BOOT.NAMESPACE_
	The name for this boot.

_/var/lib/gpualloc/.node.MACHINE-ID_
	The name for the machine with this _/etc/machine-id_, so that its drains and
	history follow a rename across a reboot. To use the new host name, remove
	this link, rename the node's files and reboot. It is not used with *--dir*.

_NODE.host_, with *--dir*
	The host that uses this short name. For a host with the same short name in
	another domain, _NODE_ is its full name. A host name without a domain always
	uses the short name.

# DATA FILE

The file consists of _KEY_=_value_ pairs, separated by blanks or newlines, in
any letter case. A value can be quoted. *#* and *//* begin comments. For
example, *CPU=4 GPU=2* is a complete file.

The maximum size is 1 MiB. An unknown key, an invalid value or two values for
one key is an error.

Root must own _/etc/gpualloc_, the data file, the files that *TOPOLOGY* and
*NVML* name, and their parent directories. None of them may be writable by its
group or by others.

*GPU*
	The number of GPUs, up to 256. This key alone is sufficient on a machine
	without a driver. If the driver reports more GPUs, only the first ones are
	used. If it reports fewer, the missing ones count as faulty.

*CPU*
	The number of slots on the node. Unless *RESOURCE* is set, this enables the
	ratio rule: a job that requests no GPU gets its slots on this host times
	GPU / CPU, rounded down.

*EXCLUDE*
	GPUs that are never allocated, as comma-separated indexes, PCI addresses,
	UUIDs or unique prefixes of UUIDs. An index refers to a different card if an
	earlier card disappears; addresses and UUIDs do not change. An entry that
	matches no GPU is an error, unless it may name a card that has failed, a
	card that *GPU* counts and the driver lacks, or a MIG slice.

*IGNORE_PROCESSES*
	Comma-separated names of programs whose compute processes do not make a GPU
	busy, in addition to *gnome-remote-desktop-daemon* and an MPS server without
	clients. The first 15 bytes of a name are compared.

*TOPOLOGY*
	A file with the output of *nvidia-smi topo -m*, which overrides the links
	that the driver reports. A relative path starts at the data file's directory.

*VENDOR*
	*nvidia* or *amd*. The default is the vendor whose driver is loaded, or else
	*nvidia*.

*NVML*
	The absolute path of NVIDIA's management library, or *none*. The default is
	_libnvidia-ml.so.1_ in the system's library path.

*RESOURCE*
	The Grid Engine resources that count GPUs, each with an optional model, such
	as *gpu,mig:1g.10gb*. The default is *gpu*.

*DEFAULT*
	The default request of the first resource, which is not in a job's record:
	for example *1* for a JOB consumable, or *1/slot* for a YES consumable. The
	default is 0.

*PER*
	With *host*, a JOB consumable applies to every host of a parallel job, not
	only to its master host.

*RSMAP*
	With *yes*, the scheduler selects the GPUs and passes them in
	SGE_HGR\_<resource>.

*HOOKS*
	With *yes*, only hooks and root can allocate GPUs from the node. Other
	callers can only allocate steps within their job.

*FENCE*
	*yes* or *no*: whether each job runs in a cgroup that denies it all other
	GPUs (device isolation). The default is *yes* if the hooks run as root and
	the GPUs have device files. A job that cannot be isolated does not start.

# LEDGER

The ledger is plain text with one record per line, up to 16 MiB. It is replaced
atomically, so it can be read without a lock. Change it only with *gpualloc* and
*gpufree*.

```
VERSION 2
NODE boot=6f1c2a90-... space=4026531836-4026531834 gpus=4
ALLOC 0 1
GPU 0 0000:3b:00.0
GPU 1 0000:5e:00.0
JOBID 1234.7 0 1
STAMP 1234.7 2027-01-02T14:40:18Z
ABOUT 1234.7 kind=hook uid=1000 name=train label=1234.7 fenced=1
HOLDER 1234.7 process=5120@881234 tag=20017
END
```

In text that users supply, blanks, % and all bytes that are not printable ASCII
are encoded as %XX.

In NODE, ABOUT, HOLDER and WAIT records, a _name_=_value_ field with an unknown
name is preserved when the ledger is rewritten. An unknown record type is an
error.

A ledger of version 1 is read too, and the next change rewrites it as version 2.
Version 1 has a *request* text in place of *model*, *min_memory* and *devices*.

*VERSION*, *END*
	The first and the last line. If either is missing, the ledger is corrupt.

*NODE*
	The boot and the namespaces in which the PIDs are valid, and the node's
	number of GPUs. *abnormal_ends* counts, for each GPU, the grants that ended
	other than with exit status 0 or by a release.

*ALLOC*
	The indexes of all allocated GPUs.

*GPU*
	The index and the identity of an allocated GPU: a card's PCI address or a
	slice's UUID. If the indexes change, grants follow the identity.

*JOBID*, *STEP*, *NOGPU*
	The start of a grant, with its id and its GPUs. *JOBID* is a grant from the
	node, *STEP* is a grant from another grant, and *NOGPU* is a job without
	GPUs. If an id is already in use, + and a number are appended to it.

*STAMP*
	The time of the allocation, in UTC.

*ABOUT*
	The attributes of a grant:

	- *kind*: hook, job or user; absent for an imported grant
	- *uid*: the owner
	- *parent*: the id of a step's enclosing grant
	- *share*: the fraction of each GPU, in millionths
	- *name*, *label*: the name of the job or program, and the grant's label
	- *fenced*: set if the job has device isolation
	- *record*: on a slave host, a file whose existence keeps the grant
	- *asked*: the process that made the request
	- *model*, *min_memory* (in MiB), *devices*: the filter of a shell's request
	- *told*: the device list that was returned
	- *exit_status*: of a command that has exited; 128 + N for signal N
	- *supervisor*: the process that waits for that command's descendants
	- *named*: set if the request had *--pid*
	- *note*: why the job has no GPU
	- *turn*: the round-robin counter for *--rank*

*HOLDER*
	A process that keeps a grant alive:

	- *process*: its PID@start time
	- *asker*: set if it received the device list and can repeat the request
	- *tentative*: set if it may not have the list, such as a shell whose
	  terminal displayed it
	- *thread*: the thread that made the request, unless it is the main thread
	- *marker*: a hexadecimal value or range. A process whose soft RLIMIT_LOCKS
	  has such a value is a descendant of the holder.
	- *origin*: the PID that was given the marker, if it is not this process
	- *leader*, *tag*: a process group or session, and a supplementary group,
	  in which to search for the processes that it leaves running

*WAIT*
	A waiter. The records are in order of arrival. The fields are *process*,
	*uid*, *since*, *parent*, *count*, *share*, *usable* (its candidate GPUs),
	*bell* (the socket that wakes it) and *parked* (set while it is skipped).

## Imported ledgers

gpualloc also reads a ledger that a site's own scripts wrote with only ALLOC,
JOBID and STAMP records. It can contain comments, lines of dashes, and dates
such as 12.04.2010, which are read as UTC. An imported grant lasts until a hook
finds that its job has left Grid Engine's spool, or until root releases it.

# DRAINS

Each line describes one drained GPU:

	*DRAIN* _index_ _identity_ _time_ _reason_

The identity is - if the node had no driver.

# HISTORY

Each line describes one grant from the node that has ended, and ends with a full
stop. Steps have no lines of their own. The fields are:

	_start_ _end_ _how_ _uid_ _GPUs_ _share_ _id_ _name_ [_key_=_value_...]

If _how_ is *exited* (a command and all its descendants), *freed*, *epilog* or
*traded* (replaced by a new request), _end_ is exact. If it is *reaped* or
*rebooted*, _end_ is the time at which gpualloc detected the end.

The only _key_ is *exit_status*: that of the command or job script, or 128 + N
for signal N. Unknown keys are ignored.

At 2 MiB the file is renamed to _NODE.history.1_, which it replaces. The last 2
to 4 MiB are therefore kept.

# SEE ALSO

*gpualloc*(1), *gpufree*(1)
