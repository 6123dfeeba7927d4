perfctl(1)

# NAME

perfctl - show what this machine's CPUs do and did, down to the function

# SYNOPSIS

*perfctl* _VERB_ [_OPTION_]... [_ARGUMENT_]...

# DESCRIPTION

*perfctl* asks *perfd*(8) for live captures, reads its history and other
snapshots, and prints reports, flame graphs and exports. Talking to *perfd*
needs root or the group *perfd*. Reading files needs no daemon. While *perfd* does
not answer or cannot write, *report*, *diff*, *list*, *verify* and
*capture --before* warn and use what is on disk.

Results go to standard output, and progress and warnings to standard error.
Text is always valid UTF-8: in a name, a byte that is not part of a printable
character is written as *\\x*_NN_.

*perfctl* _VERB_ *--help* lists the options of one verb.

# VERBS

*capture* [*--* _COMMAND_...]
	Profile what runs now: everything, or what the selectors match. Ctrl-C, or
	the exit of the selected processes, ends it early and still gives the result.

	A _COMMAND_ runs as the caller and is profiled with its descendants until it
	ends. If *--secs* runs out first, it is sent SIGTERM. When a format other
	than text goes to standard output, the command's output goes to standard
	error. Its failure gives a warning, and does not change the exit status.

*report* [_FILE_|_DIR_]...
	Show what ran. With no argument it reads the daemon's history, by default
	its last 10 minutes. A _FILE_ is a snapshot or a perf.data file; *-* is
	standard input. A _DIR_ is searched for snapshots, also below it. Copies of
	one snapshot count once. A damaged file gives its good chunks and a warning.

*diff* _BEFORE_ _AFTER_++
*diff* [_OPTION_]... [_FILE_|_DIR_]... *--vs* [_OPTION_]... [_FILE_|_DIR_]...
	Name the culprits, show what grew and what shrank, and mark what is within sampling noise.
	Each side of *--vs* has its own files, window and selectors. Where the
	second gives none of one of these three, it has those of the first.

*changes* [_FILE_|_DIR_]...
	List when each service's behaviour changed, by default in the last hour,
	and the function that did it. The largest comes first, and each has the
	command that shows its detail.

*top*
	Watch live. The arrow keys and Enter lead from units to processes, to
	functions and to their callers. Space pauses, *s* sums up the intervals, and
	*q* quits.

*stacks*
	Show each selected thread's state, how long it has been in it, and its whole
	stack, as text or with *--json*. Threads that are alike are shown once, and
	those that are held up come first. No process is stopped. By default only
	root may.

*status*
	Show what *perfd* samples, keeps, loses and costs, and the binaries in which
	stacks were cut. While workers decode users' runtimes, it shows their number
	and memory: _user_workers_ and _worker_resident_bytes_ with *--json*.

*doctor*
	Check the kernel's settings and perfd's rights, also with no daemon running.
	List the language runtimes that were sampled in the last week, with the share
	of their samples that got frames.
Name the binaries with the most cut stacks or nameless frames, and say what
	to install or change. The exit status is 0 whatever it finds; with *--json*
	each finding has the severity _ok_, _advice_ or _problem_.

*list* [_FILE_|_DIR_]...
	List snapshots, by default the daemon's, with those that triggers kept.

*events* [_PATTERN_]...
	List the events that this machine can sample. A pattern is a part of a
	name, a glob such as _sched:\*_, or a kind such as _hardware_.

*trigger* [*--no-wait*] [_NAME_]
	Fire a trigger of *perfd.conf*(5), wait until its snapshot is written, and
	print the path. With *--no-wait*, print it at once. Without a name, list the
	triggers and their state.

*rotate*
	Close the open snapshot, and print its path. For other users than root this
	brings the next rotation forward, by at most six.

*vacuum*
	For root: apply at once the new limits of *perfd.conf*(5) that wait because
	they would delete over half of the history.

*verify* [_FILE_|_DIR_]...
	Decode every chunk of the snapshots, by default the daemon's. Fails if one
	is damaged, or cut within a chunk.

*import* _perf.data_ *-o* _OUT.perfd.zst_
	Turn a recording of *perf*(1), simpleperf or quipper into a snapshot. Needs
	no daemon and no root. The extension of another format gives that format.

*dump* _perf.data_
	Print every record and field, as text or with *--format json*.

*pack* _FILE.json_ *-o* _OUT_
	Turn the JSON from *dump* back into perf.data. *-* is standard input.

*push* [_DIR_]
	Send what the cursor has not yet seen to Pyroscope or ClickHouse.

# OPTIONS

## Capture

*--secs* _N_
	How long to capture. The default is 10 seconds.

*--before* _DURATION_
	Include so much history from before the request.

*--keep-failed* _FILE_
	For root: also write the samples whose stacks were cut to _FILE_, raw, as a
	perf.data stream that *perfd --replay* reads. It holds up to 63 KiB of each
	stack's bytes, which may be secret, and at most 64 MiB in all.

*-F*, *--frequency* _HZ_
	Sample at this rate, and not the always-on one. This and the next two
	options open extra events, which by default only root may do.

*-e*, *--event* _NAME_
	Sample this event, by a name that *events* lists. _kmem_ is the kernel's slab
	allocations, by call site. For *report* and *diff*, show only this one of several.

*--off-cpu*
	Measure the time that threads spend waiting, and not running: sleeping, or
	runnable and waiting for a CPU. A capture times every wait. *report*, *diff*,
	*top*, *push* and *capture --before* have estimates, from a look at each
	thread about once a second. Their stacks end in the kind of the wait, such as
	*[lock]* or *[idle poll]*.

*--wall*
	Measure both waiting and running, so that each thread sums to the length of
	the capture or the window.

*--memory*
	For *capture*: find the stacks that make processes grow. It counts the bytes that were first
	touched during the capture and are still resident at its end. For *report*: show each
	process's resident memory over the window, and OOM kills, as text, JSON or HTML.

*-c*, *--period* _N_
	Sample every Nth event, and not at a rate.

## Window

*-S*, *--since* _TIME_; *-U*, *--until* _TIME_
	From the first time, up to but without the second. An end that is left out
	is that of the data. See *TIMES*.

*--peak* _DURATION_
	Narrow the window to its busiest stretch of this length, for what is
	selected.

*--vs*
	What follows describes the second side of a diff.

## Selectors

Different selectors must all match. A repeated one is any of its values.

*-p*, *--pid* _PID_[,_PID_]...
	A process with all its threads.

*-t*, *--thread* _TID_|_NAME_
	A thread.

*--comm* _NAME_
	Processes or threads of this name. The kernel keeps 15 bytes of a name, so
	no more are compared.

*-u*, *--unit* _UNIT_
	A systemd unit and what is below it, or a glob as for *systemctl*(1).
	*.service* may be left out; the name then also selects the instances of its
	template, as _postgresql_ does _postgresql@15-main.service_.

*--cgroup* _PATH_
	A cgroup and what is below it: its directory, or its path from the root of
	cgroup2.

*--container* _NAME_|_ID_
	A container, by its name or the start of its ID.

*--pod* _NAME_; *--namespace* _NAME_
	A Kubernetes pod or namespace.

*--cpu* _LIST_
	CPUs, such as *0,2-3*.

*--build-id* _HEX_
	Stacks that pass through a binary whose build ID starts so.

*--host* _NAME_; *--label* _KEY_=_VALUE_
	Hosts, by name or by a label of *perfd.conf*(5). Labels with different keys
	must all match.

## Stacks

*--focus* _REGEX_; *--ignore* _REGEX_
	Keep only, or drop, the samples whose stack has a function that matches.
	The pattern is an extended *regex*(7), and is tried on the demangled name.

*--user*; *--kernel*
	Keep one side of each stack, and drop the samples that lack it. With
	*--user*, time in the kernel counts for the user function that entered it.

*--no-native*
	Keep only the frames of languages such as Python and Java. The time of
	native code and the kernel counts for the function that called them.

*--lines*
	Add source files, lines and inlined calls, from debug files or
	*$DEBUGINFOD_URLS*.

*--debug-dir* _DIR_
	Also search _DIR_ for debug files. It is laid out like _/usr/lib/debug_.

*--fetch-names*
	Fetch the debug files of binaries with nameless functions from *$DEBUGINFOD_URLS*. Later
	reports use them with no option.

*--recorded-names*
	Read no debug file. Otherwise a function that was recorded without a name gets it from a
	debug file that is there now.

## Text

*-s*, *--sort* _KEY_[,_KEY_]...
	Print one table, with a row for each combination of the keys: *process*,
	*comm*, *thread*, *unit*, *cgroup*, *container*, *pod*, *namespace*, *host*,
	*label:*_KEY_, *cpu*, *object*, *function*, *line*. Also with *--json*.

*--tree*[=*callees*|*callers*]
	Print a call tree: from each process down to what it calls, or with
	*callers* from the hottest functions up. In a diff it has the paths to what
	changed.

*--min-percent* _P_
	Hide what has less than this share. In trees the default is 0.5.

*--depth* _N_
	Print this many levels of a tree.

*-n*, *--rows* _N_|*all*
	Print this many rows of each table.

*--shares*
	In a diff, compare each row's share of its side, and not cores.

*-d*, *--interval* _DURATION_
	The time between the updates of *top*. The default is 2 seconds.

## Output

*-o*, *--output* _FILE_
	Write to _FILE_, which appears whole or not at all. Its extension picks the
	format; an unknown one gives text.

*-f*, *--format* _FORMAT_
	See *FORMATS*. *status*, *list*, *verify* and *dump* have *text* and *json*,
	and *status* also *prometheus*.

*--json*
	The same as *--format json*.

*--samples*
	Print every sample with its time, task and stack: as the text of *perf
	script*, or with *--json* as JSON lines.

*--weight*
	In the folded format, count nanoseconds or bytes, and not samples.

*--column* _NAME_
	Weigh by this value of an event that has several.

*--anonymize*[=*keyed*|*key:*_FILE_|*md5*]
	Replace names and paths by hashes: with a random key, which is the default,
	with the key in _FILE_, or as quipper's MD5 prefixes.

*--symfs* _DIR_
	Where the binaries of a perf.data file are: the recorded machine's root.

## Fleet

*--pyroscope* _URL_; *--clickhouse* _URL_
	Where *push* sends. With *--clickhouse*, *report* and *diff* ask that store,
	by default for its last hour.

*--cursor* _FILE_
	Where *push* remembers what it has sent.

*--series* _N_
	The most series that *push* keeps in Pyroscope for a host; see *perfd-push*(8).

*--credentials* _FILE_
	A file with _USER_:_PASSWORD_, or *Bearer* _TOKEN_.

*--ca-file* _FILE_
	Trust these certificates.

*--tenant* _NAME_
	Pyroscope's X-Scope-OrgID.

*--timeout* _DURATION_; *--tries* _N_
	The limits for one request: 30 seconds (5 minutes for a query), and 5 tries.

## General

*--socket* _PATH_
	The socket of *perfd*.

*-q*, *--quiet*
	Show no progress.

*-h*, *--help*; *--version*
	Show the help or the version.

# TIMES

[[ *03:12*, *3:12:05.5*, *11:30 pm*
:[ the latest past one
|  *2026-12-25 03:12:00*
:  the time may be left out
|  *2026-12-25T03:12:00Z*
:  ISO 8601, with any offset
|  *yesterday*, *today*, *yesterday 23:00*
:  midnight, unless a time follows
|  *Fri, 25 Dec 2026 03:12:00 +0100*
:  as *date*(1), mail and logs write it
|  *-10m*, *now-1h*, *1 month ago*, *now*
:  from now; *m* is a minute, *M* a month
|  *@1766650000.250*, *1766650000250*
:  since 1970

A time without a day belongs with the other end of the window. Times are local
unless they name a zone, such as *UTC*, *PST* or *Europe/Berlin*. Durations are seconds, or have units:
*500ms*, *2min*, *1h 30m*.

# FORMATS

[[ *text*
:[ .txt
:[ the report for people; the default
|  *folded*
:  .folded
:  _comm_;_outermost_;...;_innermost_ _COUNT_
|  *json*
:  .json
:  events, and stacks with their tasks and ends
|  *html*
:  .html
:  one page: changes, timelines of CPU, waits and memory, and a flame graph
|  *svg*
:  .svg
:  a plain flame graph
|  *pprof*
:  .pb.gz
:  for *go tool pprof*
|  *speedscope*
:  .speedscope.json
:  for speedscope
|  *firefox*
:  .firefox.json
:  for the Firefox Profiler
|  *snapshot*
:  .perfd.zst
:  the selected samples, for *report*
|  *perf*
:  .data
:  for *perf report* and *perf script*

In folded lines, *\_[k]* ends a kernel frame, *\_[j]* a JIT or interpreted one
and *\_[i]* an inlined one. A cut stack starts with *[truncated]*, and one that
was completed from an earlier stack with *[joined]*. A function with no name is
shown by its file and its start: *libz.so.1+0x4990*.

# EXIT STATUS

0 with a result, even an empty one or one with warnings; 1 for a failure; 2 for
wrong usage.

# ENVIRONMENT

*PERFD_SOCKET*
	The socket, unless *--socket* is given. The default is
	_/run/perfd/perfd.sock_.

*NO_COLOR*
	Use no colour on a terminal.

*TZ*
	The zone in which times are read and shown.

# EXAMPLES

What is process 1234 doing?

	perfctl capture --pid 1234 --secs 10

What ran at 03:12 last night?

	perfctl report --since 03:10 --until 03:15

The busiest minute since yesterday, as a page for an incident report:

	perfctl report --since yesterday --peak 1min -o incident.html

Who calls malloc?

	perfctl report --focus '^malloc$' --user --tree=callers --depth 4

What changed in a service in the last ten minutes?

	perfctl diff --unit api --since -20m --until -10m --vs --since -10m

# SEE ALSO

*perfd*(8), *perfd.conf*(5), *journalctl*(1), *perf*(1)
