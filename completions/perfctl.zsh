#compdef perfctl
# Verbs and options come from perfctl's --help, so they are never stale.

local -a verbs items
local verb word

if (( ${words[(i)--]} < CURRENT )); then
    compset -N --
    _normal
    return
fi

verbs=(${(f)"$(${words[1]} --help | sed -n '/^Verbs/,/^$/s/^  \([a-z-]*\) */\1:/p')"})
for word in ${words[2,CURRENT-1]}; do
    [[ -z $verb && -n ${(M)verbs:#$word:*} ]] && verb=$word
done

case ${words[CURRENT-1]} in
--pid) _pids ;;
--comm) compadd -- ${(f)"$(ps -e -o comm=)"} ;;
--unit)
    items=(${(f)"$(systemctl list-units --plain --no-legend --type service,scope,slice \
        2>/dev/null | cut -d' ' -f1)"})
    compadd -a items ;;
--format) compadd text folded json pprof html svg speedscope firefox snapshot perf prometheus ;;
--cgroup) _directories ;;
--socket) _files ;;
*)
    if [[ $PREFIX == -* ]]; then
        items=(${(f)"$(${words[1]} $verb --help |
            sed -n 's/^ *\(-., \)\?\(--[a-z][a-z-]*\)\([ =][^ ]\+\)\? */\2:/p')"})
        _describe option items
    elif [[ -z $verb ]]; then
        _describe verb verbs
    else
        _files
    fi ;;
esac
