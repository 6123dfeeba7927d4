perfd-push(8)

# NAME

perfd-push - send perfd's samples to Pyroscope or ClickHouse

# SYNOPSIS

*perfctl push* [_DIR_] *--pyroscope* _URL_|*--clickhouse* _URL_ [*--cursor* _FILE_] [_OPTION_]...

*perfd-push.timer*, *perfd-push.service*

# DESCRIPTION

*perfctl push* sends the chunks that its cursor has not seen, from the snapshots in and below _DIR_,
the open one included. Without _DIR_ it asks *perfd*(8) to flush, and reads its state directory.

*perfd-push.timer* runs it every minute, as the user perfd-push. Name the store in
_/etc/perfd/push.conf_, and then run *systemctl enable --now perfd-push.timer*.

The cursor moves only when the store has answered, so an outage or a kill loses nothing that is still
on disk. Time-outs and the statuses 408, 429 and 5xx are retried, with a growing delay or the one in
Retry-After. Data that the store refuses for good (400, 413, 422) is counted, reported and skipped.
Anything else ends the run, as does a 400 that says that the port or the scheme is wrong.

# OPTIONS

*--pyroscope* _URL_
	Send a pprof profile for each service and each 15 seconds.

*--clickhouse* _URL_
	Insert sums over HTTP. Add *?database=*_NAME_ for another database than the user's default.
	Missing tables are created. *perfctl report* and *perfctl diff* take this option too, and then
	ask ClickHouse in place of reading files.

*--cursor* _FILE_
	Where to remember what has been sent. Each store needs its own. Without one, all is sent.
	For ClickHouse, _FILE_*.sent* is a cache of the stacks that it has.

*--wall*, *--off-cpu*
	Send history's waits too, or only those. *--off-cpu* needs a cursor of its own.

*--credentials* _FILE_
	A file of one line: _USER_*:*_PASSWORD_, or *Bearer* _TOKEN_, which ClickHouse refuses. Blanks around it are ignored.
	The default is the systemd credential *perfd-push.credentials*. A URL with credentials in it is refused.

*--ca-file* _FILE_
	Trust the certificates in this file. TLS is always verified.

*--series* _N_
	The most series that a host has in Pyroscope at a time. The default is 48.

*--tenant* _NAME_
	Sent as X-Scope-OrgID.

*--timeout* _DURATION_, *--tries* _N_
	For each request: by default 30 seconds, and 5.

*--anonymize*[*=key:*_FILE_|*=md5*]
	Hash the names of hosts, processes, files and cgroups, and the values of labels. Give a key,
	or each run hashes them differently.

# ENVIRONMENT

*https_proxy*, *http_proxy* and *no_proxy*, as for *curl*(1).

# FILES

_/etc/perfd/push.conf_
	The timer's options and environment.

_/etc/credstore/perfd-push.credentials_
	The timer's credentials, if it needs any. Only root need be able to read it.

_/var/lib/perfd-push/cursor_
	The timer's cursor. *perfctl status --format prometheus* gives the age of the last push
	from it, or from the one that *--cursor* names.

# EXIT STATUS

0 if nothing is left to send, even if some was refused; 1 for a failure; 2 for wrong usage.

# SEE ALSO

*perfctl*(1), *perfd*(8), *perfd.conf*(5)
