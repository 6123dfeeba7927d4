perfd.conf(5)

# NAME

perfd.conf - settings of the perfd profiler

# SYNOPSIS

_/etc/perfd/perfd.conf_

# DESCRIPTION

*perfd*(8) takes its defaults, then this file, then each *--set* _Section.Key=value_. SIGHUP reads
them again. A mistake is reported with its file, line and key; at a reload the old settings stay.
*Cgroup=* in [Sampling], *WorkerMemory=* and *WorkerTime=* change only with a restart.

The file is UTF-8 text with _[Section]_ lines and _Key=value_ lines. The letter case of sections and
keys does not matter, nor do spaces or a pair of quotes around a value. A comment starts with *#* or
*;* at the start of a line or after a space. The last assignment of a key holds, except that lists
add up. An empty value brings the default back.

Switches are *yes* or *no* (also true, false, on, off, 1, 0). Sizes are bytes, or end in *K*, *M*,
*G* or *T*, which are powers of 1024. Durations are seconds, or are written as *500ms*, *10min*,
*1h 30min* or *7d*. In *MaxAge=*, *M* and *month* are 30.44 days, and *y* and *year* 365.25.

# [Sampling]

*Event=*cpu-clock
	What is sampled, by a name that *perfctl events* lists. With an event other than a clock,
	the kernel adjusts the period to reach *Frequency*, and weights are counts of the event.

*Frequency=*99
	Samples a second on each busy CPU. Idle time is not sampled. The interrupts and softirqs of
	an idle CPU are, where *LiveStack=* runs.

*Kernel=*yes
	Put the kernel's frames on top of the program's.

*LiveStack=*yes
	Copy just the part of a stack that is in use, with a BPF program, which also
	reads interpreters' frames. *perfctl status* says whether it runs, or why not.

*LiveStackMax=*
	The most that it copies for one sample, from 4K to 1M. Each CPU's ring is at
	least four times as large. By default it is 256K, and grows to 1M on the CPUs
	where a thread needs that.

*StackCopy=*64K
	What the kernel copies for a sample that the BPF program does not take, from
	512 bytes to 64K.

*Interpreters=*yes
	Show the functions of CPython, Ruby, PHP, Perl and other runtimes in place of
	the native frames that run them. It needs *LiveStack=*.

*MaxFrames=*2048
	A deeper stack is cut, and marked so. At most 3072.

*Join=*yes
	Complete a cut stack from an earlier stack of the same thread that passed through the same
	place. That is a guess, so the result is marked *[joined]*.

*CommandLines=*no
	Record each process's whole command line. Command lines may hold secrets, and all who may
	read the history will see them.

*Memory=*yes
	Keep each process's resident memory, and OOM kills, for *perfctl report --memory*.

*Cgroup=*
	A cgroup2 directory. Nothing outside it is sampled. By default the whole machine is.

*ExcludeCgroups=*
	A list of cgroups to leave out, with all that is below them. Write them as in
	_/proc/PID/cgroup_, such as _/user.slice_, with spaces or commas between. It is refused
	under cgroup v1.

*ExcludeCPUs=*
	A list of CPUs to leave out, such as _0,4-7_.

*IsolatedCPUs=*no
	Also sample the CPUs that the kernel's command line isolates.

# [Waits]

*Enabled=*yes
	Look at every thread from outside, so that history also has what each waited for. It needs
	Linux 5.18 with BTF; *perfctl status* says if something is missing.

*Interval=*1s
	The mean time between looks, from 10ms to 1min. It grows where they would take more than a
	quarter of *CPU=* in [Limits].

*Stacks=*2000
	With more new waits than this, a look takes a random part and scales the weights. Each full
	4K of a stack counts as one more.

# [Storage]

Snapshots lie directly in the state directory. perfd deletes only regular files there whose names
end in _.perfd.zst_, oldest first by modification time. To keep one, copy it elsewhere.
Sizes count whole blocks. Cached indexes and sums can be built again, so they get only the space that
history does not need. Each deletion other than by age is logged with its cause, and a report on
that time names the cause.

New limits that would delete over half of the history, or of the incidents, wait for an hour, also
after a restart. perfd logs a warning, and *perfctl status* shows it. Mend them and reload, or run
*perfctl vacuum* as root to apply them at once.

*RotateAfter=*10min
	Start a new snapshot after this time.

*RotateSize=*64M
	Start a new snapshot once the open one has this size, or an eighth of *MaxSize*.

*MaxAge=*7d
	Delete snapshots that were last written longer ago.

*MaxSize=*
	The most that all snapshots may take: by default 512M, plus 256M for each CPU.
	*perfctl status* shows how far back the history will reach at the present rate.

*KeepFree=*
	Leave this much of the file system free: by default 5% of it, up to 4G. Sums and indexes go
	first, and then the oldest snapshots, down to *Reserve=*.

*Reserve=*64M
	So much history is kept and written however little is free. If a write finds the disk full,
	the oldest snapshots make room for that write alone, and no more go until as much has been
	written. While writes fail, samples are dropped and counted.

*IncidentsSize=*256M
	Disk for the snapshots that triggers keep, in the subdirectory _incidents_. The oldest make
	way for a new one. *MaxAge* and *MaxSize* do not apply to them.

*IndexCacheSize=*512M
	Disk for the unwind rules and symbols that are compiled from binaries.

*HostName=*
	The host's name in snapshots. By default it is the kernel's, which in a container is the
	container's own.

# [Limits]

*CPU=*
	The share of one CPU that perfd itself may use: by default 10%, plus 1% for each CPU. It is
	checked every 5 seconds and every 1024 samples. Past it perfd lowers its rate, down to 1/64, and
	says so in its log, in *perfctl status* and in reports. Weights stay true. After 30 calm seconds
	the rate doubles again. Each running capture of root or of *EventsGroup=* adds *CaptureCPU=*.
	While perfd uses over half of its share, calls from other users than root are slowed.

	The workers that index binaries get what perfd leaves of this share. The binaries of one owner
	may run ahead of it by twice *WorkerTime=*. After that the owner's new binaries have cut stacks
	until the time is made up, and *perfctl status* says so.

*Memory=*
	The resident memory that perfd may use: by default 256M, plus 4M for each CPU. Past it perfd
	first gives back the pages of its indexes. If that is not enough, it lowers its rate as above,
	and stores samples with a cut stack rather than let them wait. The workers that decode users'
	runtimes count toward it. Those that index binaries have *WorkerMemory=* instead, and the
	unit's *MemoryMax=* caps all workers and perfd together.

*StackTable=*
	Memory for the table of distinct stacks: by default 4M, plus 512K for each CPU. A full table
	is emptied. That loses nothing, but its stacks take room on disk again.

*WaitingSamples=*
	Memory for samples that wait while their binary is indexed: by default 16M, plus 1M for each
	CPU. Past it they are stored with a cut stack.

*WorkerMemory=*2G, *WorkerTime=*30s
	The memory and CPU time that a worker may use to index one binary. One that does not run for
	four times as long counts as hung.

*Captures=*16
	How many captures may run at once.

*CaptureFrequency=*10000, *CaptureTime=*1d
	The highest rate and the longest time that a capture may ask for.

*CaptureMemory=*32M
	Memory for one capture's results. One of another event may take as much again for its rings,
	and again for its tables.

*CaptureCPU=*20%
	The share of one CPU that perfd may spend on a capture's own events. Past it, or past
	*CaptureFrequency* stacks a second, fewer stacks are taken and their weights are scaled.

# [Access]

*Group=*perfd
	Besides root, this group may read the history and capture from the always-on stream. If it
	does not exist, only root may. A change applies to older snapshots too.

*EventsGroup=*
	Besides root, this group may make captures that open events of their own.

# [Labels]

Each _name=value_ describes this host, and is stored in every snapshot. A name has letters, digits
and underscores, and starts with neither a digit nor two underscores. Its letter case is kept. There
may be 20 labels. A change starts a new snapshot.

# [Trigger NAME]

Keeps an incident as one snapshot, when its condition holds or *perfctl trigger* _NAME_ is run. The
name has up to 32 letters, digits, *-* and *\_*. A trigger with a mistake is refused with its line,
and the others keep working.

*When=*manual
	*cpu-pressure*, *memory-pressure* or *io-pressure*: the share of the time in which some task
	was stalled on it. *cpu-use*: CPU time, where 100% is one CPU. *blocked*: threads in a
	kind of wait. *manual*: no condition.

*Kind=*, *Threads=*1
	For *blocked*, in place of *Above*: at least so many threads are in this kind of wait. The
	kinds are *disk*, *lock*, *kernel*, *cpu*, *quota*, *stopped*, *network*, *pipe*, *child*,
	*sleep*, *condition*, *poll* and *other*. A wait counts until it is a minute older than *For*.

*Unit=*, *Cgroup=*
	Whose pressure, use or threads are meant; by default the machine's. It need not exist yet. The
	snapshot has everything that perfd samples, since the cause is often a neighbour.

*Above=*, *For=*5s
	It fires when the average over the last *For* (1s to 10min) is above this percentage.

*Before=*1min, *After=*30s, *Frequency=*999
	So much is copied from history, and so much is then sampled at this rate.

*Cooldown=*10min
	It does not fire again for this long, not even by hand.

# EXAMPLE

```
[Sampling]
Frequency=49
ExcludeCgroups=/user.slice

[Storage]
MaxAge=30d
MaxSize=20G

[Labels]
region=eu-west
```

# SEE ALSO

*perfd*(8), *perfctl*(1)
