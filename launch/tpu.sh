#!/usr/bin/env bash
# usage: tpu.sh [--dry-run] [--retries=K] ACTION
#
# Drives a Cloud TPU slice from your own machine. See docs/launch.md.
#
#   run COMMAND...     create, install, data and start, then wait and print the results. Does it all again after
#                      every preemption, and after up to K crashes (3). Joins the job if it is already running.
#                      Deletes a spot TPU that it has made, if every try to install on it fails
#   create             Request the TPU and wait for it. Replaces one that was preempted
#   install            Copy this checkout to every host and install it
#   data               Mount TPU_DISK at `disk` and copy TPU_DATA to `data`, on every host
#   start COMMAND...   Start a mutan command on every host, with --distributed, and return
#   exec COMMAND...    Run any command on every host, as it is
#   status             Print the state of the TPU, and of the job on each host
#   logs [LINES]       Print the end of each host's log
#   stop [SIGNAL]      Make the job save and end
#   delete             Delete the TPU with its boot disks. Asks first, unless --yes follows
#
#   TPU_NAME, TPU_PROJECT, TPU_ZONE    Always needed
#   TPU_TYPE           Such as v5litepod-32. Needed by create and run
#   TPU_SPOT           1 for spot capacity
#   TPU_RUNTIME        The software version, if not the usual one for the type
#   TPU_CREATE_FLAGS   More flags for `queued-resources create`, split at spaces
#   TPU_DATA           A data set at gs://..., to copy whole to each boot disk. `--data gs://...` needs no copy
#   TPU_DISK           The name of a disk to attach, in TPU_DISK_MODE (read-only), which hosts see as TPU_DEVICE
#   TPU_POLL           Seconds between looks at the TPU (30)
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

readonly SOURCE=mutan-host/source ARCHIVE=mutan-source.tar.gz # On each host, from the home folder.
readonly HOST=$SOURCE/launch/host.sh
readonly KEY=$HOME/.ssh/google_compute_engine # gcloud makes it at its first `ssh`.
readonly MAX_MISSES=10 # Looks in a row that may fail before that counts as a crash.
: "${TPU_DISK_MODE:=read-only}" "${TPU_DEVICE:=/dev/disk/by-id/google-persistent-disk-1}" "${TPU_POLL:=30}"
state='' seen='' jobs='' scratch=''
unused='' # Set from when this script requests a TPU until its code is installed there.

# `run` calls these functions where `set -e` does not apply, so each passes on its failures itself.

tpus() { act gcloud compute tpus "$@" "--project=$TPU_PROJECT" "--zone=$TPU_ZONE" --quiet; }
on_hosts() { tpus tpu-vm ssh "$TPU_NAME" --worker=all --ssh-flag=-oServerAliveInterval=30 "--command=$1"; }
host() { on_hosts "$(quote bash "$HOST" "$@")"; }

# Sets `state`, which is empty if there is no TPU. `describe` would fail alike for that and for a network error.
read_state() {
  local all initiator
  all=$(tpus queued-resources list '--format=value(name.basename(),state.state,state.stateInitiator)') || return
  read -r state initiator <<<"$(awk -v name="$TPU_NAME" '$1 == name { print $2, $3 }' <<<"$all")"
  case $state:$initiator in
    :* | DELETING:* | SUSPEND*:USER)
      [[ ! $seen ]] || { say "$TPU_NAME was deleted, so it is not created again" && exit "$INTERRUPTED"; }
      ;;
    *) seen=1 ;;
  esac
}

# Sets `jobs` to a line for each host, and `running` to the id of a job that is alive on any.
read_jobs() {
  local said
  said=$(on_hosts "if test -e $HOST; then bash $HOST status; else echo job none none; fi" 2>&1) ||
    { say "not every host answered: $said" && return 1; }
  jobs=$(grep '^job ' <<<"$said") || [[ $dry_run ]] || return
  running=$(awk '$3 == "running" { print $2; exit }' <<<"$jobs")
}

need_idle() {
  read_jobs || return
  [[ ! $running ]] || refuse "a job is running on $TPU_NAME; wait for it, or stop it first"
}

# Sets `request`, the flags that create the TPU.
plan_request() {
  local runtime more
  case ${TPU_TYPE:-} in
    '') refuse "set TPU_TYPE, for example to v5litepod-32" ;;
    v6e-*) runtime=v2-alpha-tpuv6e ;;
    v5p-*) runtime=v2-alpha-tpuv5 ;;
    v5litepod-*) runtime=v2-alpha-tpuv5-lite ;;
    v4-*) runtime=tpu-ubuntu2204-base ;;
    *) [[ ${TPU_RUNTIME:-} ]] || refuse "set TPU_RUNTIME, as no runtime is known for $TPU_TYPE" ;;
  esac
  request=("--node-id=$TPU_NAME" "--accelerator-type=$TPU_TYPE" "--runtime-version=${TPU_RUNTIME:-$runtime}")
  [[ ${TPU_SPOT:-0} == 0 ]] || request+=(--spot)
  [[ ! ${TPU_DISK:-} ]] ||
    request+=("--data-disk=source=projects/$TPU_PROJECT/zones/$TPU_ZONE/disks/$TPU_DISK,mode=$TPU_DISK_MODE")
  read -ra more <<<"${TPU_CREATE_FLAGS:-}"
  request+=(${more[@]+"${more[@]}"})
}

# The service would refuse these too, but only once the request has waited for its capacity.
check_disk() {
  local type size=${TPU_TYPE##*-} per_host=8 # v4 and v5p count cores, and v5e chips.
  [[ ${TPU_DISK:-} ]] || return 0
  type=$(act gcloud compute disks describe "$TPU_DISK" '--format=value(type.basename())' \
    "--project=$TPU_PROJECT" "--zone=$TPU_ZONE") || return
  local advice="Use a hyperdisk-ml, or no disk and --data gs://..."
  case $type:$TPU_TYPE in
    pd-*:v6e-*) refuse "$TPU_DISK is a $type, which does not attach to v6e. $advice" ;;
    *:v5litepod-*) per_host=4 ;;
  esac
  [[ $type != pd-balanced ]] || ((size / per_host <= 10)) ||
    refuse "$TPU_DISK is a $type, which ten hosts can share at most, and $TPU_TYPE has $((size / per_host)). $advice"
}

create() {
  local requested='' shown='' misses=0
  while true; do
    if read_state; then
      misses=0
    else
      [[ $seen ]] && ((++misses < MAX_MISSES)) || return 1
      state=unknown
    fi
    [[ $state == "$shown" ]] || say "$TPU_NAME is ${state:-gone}"
    shown=$state
    case $state in
      ACTIVE) return 0 ;;
      '')
        check_disk || return
        tpus queued-resources create "$TPU_NAME" "${request[@]}" >&2 || return
        [[ ! $dry_run ]] || return 0
        requested=1 unused=1
        ;;
      SUSPENDED | FAILED)
        [[ $state != FAILED || ! $requested ]] || { tpus queued-resources describe "$TPU_NAME" >&2; return 1; }
        # Only the request is left. Without --force, this cannot take a machine with it.
        tpus queued-resources delete "$TPU_NAME" >&2 || return
        seen=
        ;;
    esac
    sleep "$TPU_POLL"
  done
}

# Packs the checkout once, so that a restart gets the code that the run began with.
pack() {
  scratch=TEMPORARY
  if [[ ! $dry_run ]]; then
    scratch=$(mktemp -d)
    trap 'rm -r "$scratch"' EXIT
  fi
  COPYFILE_DISABLE=1 act tar -czf "$scratch/$ARCHIVE" -C "$(dirname "$0")/.." --exclude=__pycache__ \
    .python-version pyproject.toml requirements.txt LICENSE README.md configs launch mutan_jax
}

install() {
  # To several hosts, `scp` refuses to copy if an agent runs and lacks the key.
  [[ ! ${SSH_AUTH_SOCK:-} ]] || act ssh-add -T "$KEY.pub" 2>/dev/null || act ssh-add "$KEY" || true
  tpus tpu-vm scp "$scratch/$ARCHIVE" "$TPU_NAME:$ARCHIVE" --worker=all || return
  on_hosts "rm -rf $SOURCE && mkdir -p $SOURCE && tar -xzf $ARCHIVE -C $SOURCE && bash $HOST install" ||
    crash "the install failed" || return
  unused=
}

data() {
  [[ ! ${TPU_DISK:-} ]] || host mount "$TPU_DEVICE" "$TPU_DISK_MODE" || return
  [[ ! ${TPU_DATA:-} ]] || host stage "$TPU_DATA"
}

# A job's id is this digest of its command, then what tells one start from another.
digest() { quote "$@" | cksum | tr ' ' -; }

start() {
  id=$(digest "$@").$(date +%s)-$RANDOM
  host start "$id" "$@" --distributed
}

# Returns the status of job `id` once no host runs it, or 1 if the TPU is lost.
watch() {
  local misses=0 statuses
  say "the job is running; see: $0 logs"
  while true; do
    if read_state && [[ $state == ACTIVE || $dry_run ]] && read_jobs; then
      [[ $running ]] || break
      [[ $running == "$id" ]] || refuse "another job has been started on $TPU_NAME"
      misses=0
    else
      [[ $state == ACTIVE ]] && ((++misses < MAX_MISSES)) || return 1
    fi
    sleep "$TPU_POLL"
  done
  # A host that has rebooted, or that never started this job, has crashed.
  read -ra statuses <<<"$(awk -v id="$id" 'NF { printf "%s ", ($2 == id && $3 != "lost" ? $3 : 1) }' <<<"$jobs")"
  local status
  status=$(sum_up ${statuses[@]+"${statuses[@]}"})
  [[ $status != 0 ]] || { host output; return; }
  host logs >&2
  return "$status"
}

join_or_start() {
  read_jobs || return
  if [[ ! $running ]]; then
    { install && data && start "$@"; } >&2
  elif [[ $running == "$(digest "$@")".* ]]; then
    id=$running unused=''
  else
    refuse "another job is running on $TPU_NAME; wait for it, or stop it first"
  fi
}

attempt() {
  local status=0
  create || return
  join_or_start "$@" && watch || status=$?
  is_crash "$status" || return "$status"
  sleep "$TPU_POLL" # The hosts of a preempted TPU go silent before its state says why.
  read_state && [[ $state != ACTIVE ]] && return "$PREEMPTED"
  return "$status"
}

run() {
  local status
  trap 'say "no longer watching. A job that was started goes on: repeat the command to join it"; exit "$INTERRUPTED"' INT
  while true; do
    attempt "$@" && status=0 || status=$?
    should_repeat "$status" "$retries" || break
  done
  [[ ! $dry_run && $state == ACTIVE ]] || return "$status"
  # Nothing is on it. Capacity that is not spot may have taken days to get, so only its owner gives that up.
  if [[ $unused && ${TPU_SPOT:-0} == 1 ]] && is_crash "$status" && delete --yes >&2; then
    say "$TPU_NAME could not be set up, and was deleted"
  else
    say "$TPU_NAME is billed until: $0 delete"
  fi
  return "$status"
}

delete() {
  local answer
  if [[ ${1:-} != --yes && ! $dry_run ]]; then
    read -rp "Delete $TPU_NAME in $TPU_ZONE, with any job on it and its boot disks? [y/N] " answer || true
    [[ $answer == [yY]* ]] || refuse "nothing was deleted. To delete without being asked: delete --yes"
  fi
  tpus queued-resources delete "$TPU_NAME" --force
}

retries=3
while [[ ${1:-} == -* ]]; do
  case $1 in
    --retries=*) retries=${1#*=} && need_count --retries "$retries" 0 ;;
    *) common_option "$1" ;;
  esac
  shift
done
action=${1:-}
case $action:$(($# - 1)):${2:-} in # The action, how many arguments it has, and the first.
  create:0: | install:0: | data:0: | status:0: | logs:[01]:* | stop:[01]:* | delete:0: | delete:1:--yes) ;;
  run:*:[!-]* | start:*:[!-]* | exec:*:[!-]*) ;;
  *) usage "$MISTAKE" ;;
esac
shift

for name in TPU_NAME TPU_PROJECT TPU_ZONE; do [[ ${!name:-} ]] || refuse "set $name; see --help"; done
[[ $TPU_NAME =~ ^[a-z][a-z0-9-]*$ ]] || refuse "TPU_NAME takes lower-case letters, digits and hyphens, not '$TPU_NAME'"
[[ ${TPU_SPOT:-0} == [01] ]] || refuse "TPU_SPOT must be 0 or 1, not '$TPU_SPOT'"
[[ ${TPU_DATA:-gs://unset} == gs://?* ]] || refuse "TPU_DATA must be a gs:// folder, not '$TPU_DATA'"
[[ $TPU_DISK_MODE =~ ^read-(only|write)$ ]] || refuse "TPU_DISK_MODE must be read-only or read-write"
[[ $TPU_POLL =~ ^[0-9]+(\.[0-9]+)?$ ]] || refuse "TPU_POLL must be a number of seconds, not '$TPU_POLL'"
need_program gcloud "Install the Google Cloud CLI"

case $action in
  run) plan_request && pack && run "$@" ;;
  create) plan_request && create ;;
  install) need_idle && pack && install ;;
  data)
    [[ ${TPU_DISK:-}${TPU_DATA:-} ]] || refuse "set TPU_DISK or TPU_DATA"
    data
    ;;
  start) need_idle && start "$@" ;;
  exec) host run "$@" ;;
  status)
    read_state
    [[ $dry_run ]] || echo "$TPU_NAME ${state:-ABSENT}"
    [[ $state != ACTIVE ]] || { read_jobs && echo "$jobs"; }
    ;;
  logs | stop) host "$action" "$@" ;;
  delete) delete "$@" ;;
esac
