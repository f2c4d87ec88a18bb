#!/usr/bin/env bash
# usage: host.sh [--dry-run] ACTION
#
# What one Linux host of a job does, wherever it came from: Cloud TPU, GKE or Compute Engine.
# All is kept in the folder MUTAN_HOME (~/mutan-host), and commands run there.
#
#   install [EXTRA]          Install Python and this checkout, with the extra `tpu` or the given one
#   stage gs://FOLDER        Copy a whole data set to `data`, if there is room
#   mount DEVICE [MODE]      Mount an ext4 disk at `disk`: read-only, or read-write
#   run COMMAND...           Become the command, so that it gets the signals and gives the exit status
#   start ID COMMAND...      Run it in the background, unless job ID was already started. One job at a time
#   status                   Print `job ID STATE`, where STATE is running, lost, none or an exit status
#   stop [SIGNAL]            Send the job TERM or SIGNAL, and wait for its end
#   logs [LINES]             Print the end of what jobs wrote to stderr
#   output                   Print what the last job wrote to stdout
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

checkout=$(cd "$(dirname "$0")/.." && pwd)
home=${MUTAN_HOME:-$HOME/mutan-host}
[[ $home == /* ]] || home=$PWD/$home
job=$home/job
export PATH=$home/venv/bin:$home/uv/bin:$PATH
readonly SPARE_BYTES=2000000000 # Left free by `stage`, for logs, caches and a backbone.

# A job holds the lock for as long as it lives, so neither a kill nor a reboot leaves a stale one.
is_running() { [[ -e $job/lock ]] && ! flock --shared --nonblock 8 8<"$job/lock"; }
need_idle() { ! is_running || refuse "a job is running on $HOSTNAME; stop it first"; }
job_id() { cat "$job/id" 2>/dev/null || echo none; }
gigabytes() { echo "$(($1 / 1000000000)).$(($1 / 100000000 % 10)) GB"; }

do_install() {
  need_idle
  command -v uv >/dev/null || act python3 -m pip install --quiet --target "$home/uv" uv || crash "pip failed"
  act cd "$checkout"
  act uv venv --quiet --clear --python "$(<"$checkout/.python-version")" "$home/venv" || crash "uv venv failed"
  act uv pip install --quiet --compile-bytecode --python "$home/venv" --reinstall-package mutan-jax \
    -r requirements.txt ".[${1:-tpu}]" || crash "uv pip failed"
}

do_stage() {
  local url=${1%/} data=$home/data origin size free copied
  [[ $url == gs://?* ]] || refuse "the data to stage must be a gs:// folder, not '$1'"
  need_idle
  need_program gcloud
  act mkdir -p "$data"
  size=$(act gcloud storage du --summarize "$url/")
  if [[ ! $dry_run ]]; then
    origin=$(cat "$data.origin" 2>/dev/null || true)
    [[ $origin == "$url" || -z $(ls -A "$data") ]] || refuse "$data holds other data than $url; remove it first"
    size=${size%%[!0-9]*}
    ((${size:-0} > 0)) || refuse "there is nothing in $url"
    read -r copied _ < <(du -sk "$data/")
    free=$(df -Pk "$data" | awk 'NR == 2 { print $4 }')
    size=$((size - copied * 1024 + SPARE_BYTES)) free=$((free * 1024))
    ((size <= free)) || refuse "no room on $HOSTNAME: $url needs $(gigabytes "$size") and $(gigabytes "$free")" \
      "are free. Read it in place, with --data $url"
    echo "$url" >"$data.origin"
  fi
  act gcloud storage rsync --recursive "$url" "$data"
}

do_mount() {
  local options
  case ${2:-read-only} in
    read-only) options=ro,noload ;; # Without noload, ext4 may try to replay its journal, which is a write.
    read-write) options=rw ;;
    *) refuse "the mode must be read-only or read-write, not '$2'" ;;
  esac
  ! mountpoint -q "$home/disk" || return 0
  [[ $dry_run || -e $1 ]] || refuse "there is no disk at $1 on $HOSTNAME"
  act mkdir -p "$home/disk"
  act sudo mount -o "$options" "$1" "$home/disk" || refuse "$1 could not be mounted. Has it been formatted?"
}

do_run() {
  need_program "$1"
  act mkdir -p "$home"
  act cd "$home"
  act exec "$@"
}

do_start() {
  local id=$1
  shift
  [[ $(job_id) != "$id" ]] || return 0 # gcloud repeats a command whose connection broke.
  need_program "$1"
  [[ ! $dry_run ]] || { act setsid "$@" && return; }
  mkdir -p "$job"
  exec 9>"$job/lock"
  flock --wait 1 9 || refuse "a job is running on $HOSTNAME; stop it first"
  rm -f "$job/status" "$job/stopped" "$job/pid"
  echo "$id" >"$job/id"
  echo "--- $(date -u '+%F %T') UTC: $(quote "$@")" >>"$job/log"
  MUTAN_HOME=$home setsid bash "$checkout/launch/host.sh" record "$@" </dev/null >"$job/output" 2>>"$job/log" &
  until [[ -s $job/pid ]] || ! kill -0 $! 2>/dev/null; do sleep 0.05; done # Until the logout can no longer end it.
}

# The background half of `start`, which inherits the lock.
do_record() {
  local status=0
  do_run "$@" &
  echo $! >"$job/pid"
  wait_for $! || status=$?
  # A job that was stopped on purpose must not look preempted, or it would be restarted.
  [[ $status == 0 || ! -e $job/stopped ]] || status=$INTERRUPTED
  echo "$status" >"$job/status"
}

do_status() {
  local state=none
  if is_running; then
    state=running
  elif [[ -e $job/id ]]; then
    state=$(cat "$job/status" 2>/dev/null || true)
  fi
  echo "job $(job_id) ${state:-lost}"
}

do_stop() {
  kill -l "${1:-TERM}" >/dev/null 2>&1 || refuse "'$1' is not a signal"
  is_running || return 0
  act touch "$job/stopped"
  act kill -s "${1:-TERM}" "$(<"$job/pid")" || true
  act flock --shared --wait 300 8 8<"$job/lock" || refuse "the job on $HOSTNAME has not ended; try: stop KILL"
}

do_logs() {
  need_count LINES "${1:-20}" 1
  [[ ! -e $job/log ]] || tr '\r' '\n' <"$job/log" | tail -n "${1:-20}" | sed "s/^/$HOSTNAME: /"
}

do_output() { [[ ! -e $job/output ]] || cat "$job/output"; }

while [[ ${1:-} == -* ]]; do
  common_option "$1"
  shift
done
case ${1:-}:$(($# - 1)) in # The action, and how many arguments it has.
  status:0 | output:0 | install:[01] | stop:[01] | logs:[01] | stage:1 | mount:[12]) ;;
  start:[01] | run:0 | record:0) usage "$MISTAKE" ;;
  start:* | run:* | record:*) ;;
  *) usage "$MISTAKE" ;;
esac
"do_$1" "${@:2}"
