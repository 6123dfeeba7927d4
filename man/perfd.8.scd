perfd(8)

# NAME

perfd - sample the machine all the time, and keep the call stacks

# SYNOPSIS

*perfd* [*--config* _FILE_] [*--socket* _PATH_] [*--state-dir* _DIR_] [*--cgroup* _DIR_]
\[*--frequency* _HZ_] [*--set* _SECTION_._KEY_=_VALUE_]...

*perfd* *--replay* _perf.data_ *-o* _OUT.perfd.zst_ [*--symfs* _DIR_]

# DESCRIPTION

*perfd* interrupts each busy CPU 99 times a second and records the call stack
that was running, in the kernel and in user space. It unwinds programs that are
stripped and have no frame pointers. Each stack is complete, or is marked as cut
or as joined to an earlier one.

Every 5 seconds it appends what it has sampled to a snapshot in the state
directory. Snapshots rotate and expire by themselves, and can be read on another
machine without the binaries. *perfctl*(1) reads them, and asks *perfd* for live
captures over the control socket.

*perfd* runs as root and stays in the foreground. It parses no binary, perf map
or container metadata itself: *perfd-worker* does that, without privileges.

# OPTIONS

Options take precedence over the config file, also after a reload.

*--config* _FILE_
	Read the settings from _FILE_; see *perfd.conf*(5). _/dev/null_ gives the
	defaults.

*--socket* _PATH_
	Listen on _PATH_. A socket that systemd passes is used instead.

*--state-dir* _DIR_
	Keep the snapshots and the index cache in _DIR_, which is created if it is
	missing. Only one *perfd* can use a directory at a time.

*--cgroup* _DIR_
	Sample only this cgroup2 directory and those below it. A capture whose target
	is outside it is refused.

*--frequency* _HZ_
	Take this many samples for each second of CPU time.

*--set* _SECTION_._KEY_=_VALUE_
	Give one setting, as a line of the config file would. It may be repeated.

*--replay* _FILE_ *-o* _OUT_
	Unwind a recording made by *perf-record*(1), write it as a snapshot, and exit.
	This needs no privileges. *perfctl import* does the same.

*--symfs* _DIR_
	With *--replay*: look for the recorded machine's files below _DIR_, as if it
	were that machine's root.

*--help*, *--version*
	Print the usage or the version, and exit.

# SIGNALS

*SIGTERM*, *SIGINT*
	End the running captures, write all that was sampled, and exit.

*SIGHUP*
	Read the config file again. If it has a fault, *perfd* logs the file, the line
	and the key, and keeps all its old settings.

# EXIT STATUS

0 after a clean stop, 1 after a failure, and 2 for wrong usage.

# FILES

_/etc/perfd/perfd.conf_
	The settings. It may be missing.

_/run/perfd/perfd.sock_
	The control socket, which speaks the Varlink interface *io.perfd*.

_/var/lib/perfd_
	The state directory. Snapshots are the files that end in _.perfd.zst_. If it is
	moved or deleted, *perfd* makes it again; under systemd, by a restart.

_/run/perfd/perfd.sock.state_
	A link to the state directory, by which *perfctl* finds the history while
	*perfd* does not answer.

The socket and the state directory are open to root and the group *perfd*. Its
members see the names of every user's processes and functions.

# EXAMPLES

Run it from now on, and let alice use it:

```
systemctl enable --now perfd
usermod -aG perfd alice
```

Watch one service with a daemon of your own:

```
perfd --config /dev/null --socket /run/try.sock --state-dir /var/tmp/try \\
      --cgroup /sys/fs/cgroup/system.slice/nginx.service &
until [ -S /run/try.sock ]; do sleep 1; done
perfctl capture --socket /run/try.sock --secs 10
```

# SEE ALSO

*perfctl*(1), *perfd.conf*(5), *perf_event_open*(2)
