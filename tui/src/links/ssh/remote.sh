# shellcheck shell=sh disable=SC2154
# Runs on the node, in a login shell's environment. The viewer has set: task (watch, run, attach, stop or read), name,
# new_name, budget, dir, sudo, variables, words, path, current, offset, follow and read_script; and the function `folders`.
# Lines on stdout that begin with gptui-link are for the viewer, and after "ready" comes the stream.

tell() { printf '\ngptui-link %s\n' "$*"; }
quoted() { printf "'%s'" "$(printf '%s' "$1" | sed "s/'/'\\\\''/g")"; }
fail() {
    tell "failed $*"
    exit 1
}

# Runs `env` with these arguments, as the user who records.
as_recorder() { env "$@" </dev/null; }
# Likewise runs a script, which may hold secrets.
script_as_recorder() { printf '%s\n' "$1" | sh; }
if [ -n "$sudo" ] && [ "$(id -u)" != 0 ]; then
    command -v sudo >/dev/null || fail "it has no sudo. Log in as root: ssh://root@HOST"
    password=
    if ! sudo -n true 2>/dev/null; then
        tell password
        IFS= read -r password || exit
    fi
    # The shell's own printf, so that the password is in no command line. Root gets the user's paths.
    as_recorder() {
        printf '%s\n' "$password" | sudo -S -p '' env "PATH=$PATH" "LD_LIBRARY_PATH=${LD_LIBRARY_PATH-}" "$@"
    }
    # sudo logs its command line, so the script follows the password, which sudo may or may not read.
    script_as_recorder() {
        # shellcheck disable=SC2016
        printf '%s\ngptui-script\n%s\n' "$password" "$1" | sudo -S -p '' env "PATH=$PATH" \
            "LD_LIBRARY_PATH=${LD_LIBRARY_PATH-}" sh -c 'while read -r line; do [ "$line" != gptui-script ] || exec sh; done'
    }
    as_recorder true >/dev/null 2>&1 || fail "sudo refused. Check the password, and that this user may use sudo"
fi

[ -z "$dir" ] || cd -- "$dir" 2>/dev/null || fail "it has no folder $dir. Name another with --cd"

if [ "$task" = read ]; then
    as_recorder test -e "$path" || path=.$path
    as_recorder test -f "$path" || fail "it has no file ${path#.}. Write ssh://HOST/FULL/PATH, or ssh://HOST/~/PATH"
    as_recorder test -r "$path" || fail "$path belongs to another user. Add --sudo"
    tell ready
    as_recorder sh -c "$read_script" sh "$path" "$current" "$offset" "$follow"
    exit
fi

sampler=$(command -v sampler)
first_with_sampler() {
    for folder; do
        [ -n "$sampler" ] || [ ! -x "$folder/sampler" ] || sampler=$folder/sampler
    done
}
folders first_with_sampler
[ -n "$sampler" ] || fail "it has no sampler. Copy one there with: gptui deploy HOST"

if [ "$task" = stop ]; then
    as_recorder "$sampler" stop --name "$name" >/dev/null 2>&1
    tell gone
    exit
fi
if [ "$task" != run ]; then
    as_recorder "$sampler" status ${name:+--name "$name"} >/dev/null 2>&1
    case $?/$task in
    0/*) ;;
    3/attach)
        tell gone
        exit
        ;;
    3/*) task=run ;;
    *) fail "$sampler is another program, or too old. Replace it with: gptui deploy HOST" ;;
    esac
fi
if [ "$task" = run ]; then
    name=${name:-$new_name}
    script_as_recorder "exec env $variables $(quoted "$sampler") --detach --wait --send-output --name $(quoted "$name") $words </dev/null" >&2 ||
        fail "its sampler did not start, for the reason above"
    tell "started $name"
fi
tell "file $(as_recorder "$sampler" status ${name:+--name "$name"} | sed -n 's/^  file: \(.*\), .*/\1/p' | head -n 1)"

# A connection that drops says nothing, and so stops nothing.
exec 3<&0
{ read -r word && [ "$word" = stop ] && as_recorder "$sampler" stop --name "$name"; } <&3 >/dev/null 2>&1 &
tell ready
as_recorder "$sampler" attach ${name:+--name "$name"} ${budget:+--budget "$budget"}
