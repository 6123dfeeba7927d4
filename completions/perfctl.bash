# bash completion for perfctl. Verbs and options come from its --help, so they are never stale.
# shellcheck shell=bash

# Offers the lines of the input that start with the current word. They are names from outside, so
# they are quoted, and never pass through `compgen -W`, which would expand them.
_perfctl_offer() {
    local line
    while IFS= read -r line; do
        printf -v line %q "$line"
        [[ $line == "$cur"* ]] && COMPREPLY+=("$line")
    done
    return 0
}

_perfctl() {
    local cur prev words cword split i verb=
    _init_completion -s || return

    local verbs
    verbs=$("$1" --help | sed -n '/^Verbs/,/^$/s/^  \([a-z-]*\) .*/\1/p')
    for ((i = 1; i < cword; i++)); do
        if [[ ${words[i]} == -- ]]; then
            _command_offset $((i + 1))
            return
        fi
        [[ -z $verb ]] && grep -qxFe "${words[i]}" <<<"$verbs" && verb=${words[i]}
    done

    case $prev in
    --pid) _perfctl_offer < <(ps -e -o pid= | tr -d ' ') ;;
    --comm) _perfctl_offer < <(ps -e -o comm=) ;;
    --unit) _perfctl_offer < <(systemctl list-units --plain --no-legend \
        --type service,scope,slice 2>/dev/null | cut -d' ' -f1) ;;
    --format) _perfctl_offer < <(printf '%s\n' text folded json pprof html svg speedscope firefox \
        snapshot perf prometheus) ;;
    --cgroup) _filedir -d ;;
    *)
        if [[ $cur == -* && $split == false ]]; then
            _perfctl_offer < <("$1" ${verb:+"$verb"} --help |
                sed -n 's/^ *\(-., \)\?\(--[a-z][a-z-]*\).*/\2/p')
        elif [[ -z $verb && $prev != --socket ]]; then
            _perfctl_offer <<<"$verbs"
        else
            _filedir
        fi
        ;;
    esac
}

complete -F _perfctl perfctl
