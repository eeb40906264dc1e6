# shellcheck shell=sh
# Runs on the node as the user who records, and sends a trace with the earlier files of its rotated recording.
# Its arguments are the file's path; the id of the file that the viewer was reading, if any; how many bytes it has of
# that; and whether to follow a recording that goes on.
#
# Each piece is sent after a line "gptui-link data ID OFFSET LENGTH". A file's id is its first bytes, which say what
# recording it is of and where in that it begins, and which stay the same when rotation renames it.
file=$(readlink -f -- "$1") current=$2 offset=$3 follow=$4

id_of() { head -c 40 -- "$1" 2>/dev/null | od -An -v -tx1 | tr -d ' \n'; }
recording_in() { printf '%.14s' "$1"; }

# Sends what is new in the file that is open as descriptor $1.
send() {
    id=$(id_of "/dev/fd/$1")
    [ -n "$id" ] || return 0
    [ "$id" = "$current" ] || offset=0
    current=$id
    length=$(($(wc -c <"/dev/fd/$1") - offset))
    [ "$length" -ge 0 ] || exit 1
    printf 'gptui-link data %s %s %s\n' "$id" "$offset" "$length" || exit
    tail -c "+$((offset + 1))" "/dev/fd/$1" | head -c "$length"
    offset=$((offset + length))
}

# trace.part7.bin is of the series whose stem is trace and whose extension is .bin.
case ${file##*/} in
*.part[0-9]*)
    stem=${file%.part[0-9]*} own=${file##*.part}
    extension=${own#"${own%%[!0-9]*}"} own=${own%%[!0-9]*}
    ;;
?*.*) stem=${file%.*} extension=.${file##*.} own= ;;
*) stem=$file extension='' own= ;;
esac

# The numbers of the series' files that are above $1, in order.
numbers_after() {
    for part in "$stem".part[1-9]*"$extension"; do
        number=${part#"$stem".part}
        number=${number%"$extension"}
        case $number in *[!0-9]*) ;; *) [ "$number" -le "$1" ] || echo "$number" ;; esac
    done | sort -n
}
path_of() { printf '%s' "$stem.part$1$extension"; }
is_of_recording() { [ -n "$recording" ] && [ "$(recording_in "$(id_of "$1")")" = "$recording" ]; }

recording=$(recording_in "${current:-$(id_of "$file")}")
# The newest file is empty for a moment after each turn.
[ -n "$recording" ] || recording=$(recording_in "$(id_of "$(path_of "$(numbers_after 0 | tail -n 1)")")")

# A part opens alone, unless it is the newest file of its recording.
sent=0
if [ -n "$own" ]; then
    for later in $(numbers_after "$own"); do
        ! is_of_recording "$(path_of "$later")" || sent=$own
    done
    ! is_of_recording "$stem$extension" || sent=$own
fi

# After a broken connection, the files before the one that was being read are passed over. If that one is gone,
# so are they.
if [ -n "$current" ]; then
    # A turn may come at any moment. In this order, the file is found under one of its names.
    last=$(numbers_after 0 | tail -n 1)
    if [ "$(id_of "$file")" = "$current" ]; then
        sent=$last
    else
        for number in $(numbers_after 0); do
            [ "$(id_of "$(path_of "$number")")" != "$current" ] || sent=$((number - 1))
        done
    fi
fi

# Whether a sampler is still writing the file that is open as descriptor 4, and so has it locked.
#
# It is not asked by its name, since flock would make a file that is missing during a turn. Nor is it asked for the
# first five seconds while it is empty, since the sampler may be about to take its lock.
empty_rounds=0
is_growing() {
    if [ ! -s /dev/fd/4 ] && [ "$empty_rounds" -lt 25 ]; then
        empty_rounds=$((empty_rounds + 1))
        return 0
    fi
    empty_rounds=0
    flock -n -s -E 75 /dev/fd/4 true 2>/dev/null
    [ $? = 75 ]
}

is_open=
while :; do
    # The file that was the newest may have grown before it was rotated, and --keep may have removed it since.
    [ -z "$is_open" ] || send 4
    # For a moment in each turn there is no newest file.
    if ! { command exec 4<"$file"; } 2>/dev/null; then
        sleep 1
        exec 4<"$file"
    fi
    # Asking before reading means that the file's last bytes are not missed.
    goes_on=
    [ -z "$follow" ] || ! is_growing || goes_on=yes
    for number in $(numbers_after "${sent:-0}"); do
        [ -z "$own" ] || [ "$number" -lt "$own" ] || break
        ! is_of_recording "$(path_of "$number")" || send 5 5<"$(path_of "$number")"
        sent=$number
    done
    # shellcheck disable=SC3013 # Every sh on Linux has -ef.
    if [ "$file" -ef /dev/fd/4 ]; then
        # Another recording has taken the name.
        [ ! -s /dev/fd/4 ] || [ -z "$recording" ] || is_of_recording /dev/fd/4 || exit 0
        send 4
        recording=${recording:-$(recording_in "$current")} is_open=yes
        [ -n "$goes_on" ] || exit 0
        sleep 0.2
    else
        is_open=
    fi
done
