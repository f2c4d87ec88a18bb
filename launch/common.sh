# shellcheck shell=bash
# What the launchers share: messages, quoting, the dry run, and what mutan's exit statuses mean.
# Nothing here needs more than bash 3.2, which macOS ships.

readonly MISTAKE=2 PREEMPTED=75 INTERRUPTED=130
# When hosts disagree, the first of these explains the job: a host that ends takes the others down with any status.
readonly DECISIVE=("$MISTAKE" "$INTERRUPTED" "$PREEMPTED")
dry_run=

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

refuse() {
  say "$@"
  exit "$MISTAKE"
}

# For a failure that may pass. uv, pip and tar report one with 2, which would read as a mistake and never be retried.
crash() {
  say "$@"
  return 1
}

# Prints the comment that opens the script, and exits with the given status.
usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" >&$(($1 ? 2 : 1))
  exit "$1"
}

# need_count NAME VALUE LEAST
need_count() {
  if ! [[ $2 =~ ^(0|[1-9][0-9]{0,8})$ ]] || (($2 < $3)); then
    refuse "$1 must be a whole number from $3 up, not '$2'"
  fi
}

need_program() { [[ $dry_run ]] || command -v -- "$1" >/dev/null || refuse "$1 was not found${2:+. $2}"; }

# Prints a line that any POSIX shell reads back as the same words. printf %q would need bash at the other end.
quote() {
  local word line='' escaped="'\\''"
  for word; do
    [[ $word =~ ^[A-Za-z0-9_@%+=:,./-]+$ ]] || word=\'${word//\'/$escaped}\'
    line+=${line:+ }$word
  done
  printf '%s\n' "$line"
}

# Handles the options that every launcher has.
common_option() {
  case $1 in
    --dry-run) dry_run=1 && exec 3>&1 ;; # A copy of stdout, so that a command shows even where its output is captured.
    -h | --help) usage 0 ;;
    *) refuse "unknown option $1; see --help" ;;
  esac
}

# Runs a command, or in a dry run prints it.
act() {
  if [[ $dry_run ]]; then quote "$@" >&3; else "$@"; fi
}

# Waits for a child, passes SIGTERM on to it, and returns its status.
wait_for() {
  local child=$1
  trap 'kill -TERM "$child" 2>/dev/null || true' TERM
  while kill -0 "$child" 2>/dev/null; do wait "$child" || true; done # A signal ends `wait` early.
  trap '' TERM
  wait "$child"
}

# Prints the one status that explains those of all hosts.
sum_up() {
  local status
  for status in "${DECISIVE[@]}" "$@"; do
    if [[ $status != 0 && " $* " == *" $status "* ]]; then
      echo "$status"
      return
    fi
  done
  echo 0
}

is_crash() { [[ " 0 ${DECISIVE[*]} " != *" $1 "* ]]; }

# should_repeat STATUS RETRIES: always after a preemption, and RETRIES times after a crash. Counts in `crashes`.
crashes=0
should_repeat() {
  if (($1 == PREEMPTED)); then
    say "preempted; continuing"
  elif is_crash "$1" && ((crashes < $2)); then
    crashes=$((crashes + 1))
    say "failed with status $1; retry $crashes of $2"
  else
    return 1
  fi
}
