#!/usr/bin/env bash
# From a downloaded data set to a trained and evaluated run, on all the devices of one machine.
# Every stage continues where it stopped, so after a preemption, run the same line again.
set -euo pipefail

if (($# < 5)); then
  echo "usage: [EXTRACT='--pooled ...'] $0 FORMAT SOURCE DATA PRESET RUN [--config.KEY=VALUE ...]" >&2
  exit 2
fi
format=$1 source=$2 data=$3 preset=$4 run=$5
shift 5
read -ra extract_options <<<"${EXTRACT:-}"

mutan prepare "$format" "$source" --out "$data"
mutan extract "$data" ${extract_options[@]+"${extract_options[@]}"}
mutan train --config "$preset" --data "$data" --workdir "$run" "$@"
mutan evaluate "$run"
