# Bash completion for gpualloc and gpufree. It runs neither program, so it never blocks on a lock or a driver.
# shellcheck shell=bash

# Prints the options that are valid in mode $1: a program name or a mode option.
_gpualloc_list_options() {
    local allocation_options='-n --wait --model --min-memory --devices --job --pid --format --'
    local mode_options='--current --rank --status --history --drain --resume --setup --check --repair'
    case $1 in
    gpufree) echo --job --pid --force --help --version ;;
    gpualloc) echo "$allocation_options $mode_options --help --version" ;;
    --current) echo --job --format ;;
    --rank) echo --format -- ;;
    --status) echo --format --all ;;
    --history) echo --format ;;
    --drain) echo --reason ;;
    --setup) echo --yes --undo ;;
    esac
    echo --dir -v --verbose
}

_gpualloc() {
    local current=$2 previous=$3 mode=${1##*/} candidates i
    COMPREPLY=()
    for ((i = 1; i < COMP_CWORD; i++)); do
        case ${COMP_WORDS[i]} in
        --)
            if declare -F _command_offset >/dev/null; then _command_offset $((i + 1)); fi
            return
            ;;
        --current | --rank | --status | --history | --drain | --resume | --setup | --check | --repair)
            mode=${COMP_WORDS[i]}
            ;;
        esac
    done

    # Bash splits --format=json into three words.
    if [[ ${COMP_WORDS[COMP_CWORD]} == = ]]; then
        current='' previous=${COMP_WORDS[COMP_CWORD - 1]}
    elif [[ $previous == = ]]; then
        previous=${COMP_WORDS[COMP_CWORD - 2]}
        [[ $previous != --wait ]] || return
    fi

    case $previous,$mode in
    --format,--status) candidates='table json prometheus' ;;
    --format,--history) candidates='table json' ;;
    --format,*) candidates='list uuid ordinal sh csh json' ;;
    --dir,*)
        compopt -o dirnames
        return
        ;;
    -n,* | --model,* | --min-memory,* | --devices,* | --job,* | --pid,* | --drain,* | --resume,* | --reason,*)
        return
        ;;
    *)
        [[ ${COMP_WORDS[COMP_CWORD]} != = ]] || return
        candidates=$(_gpualloc_list_options "$mode")
        ;;
    esac
    mapfile -t COMPREPLY < <(compgen -W "$candidates" -- "$current")
}

complete -F _gpualloc gpualloc gpufree
