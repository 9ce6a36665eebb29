#!/usr/bin/env bash
# On a CPU machine, run one shard of every target. AMD chips that have a runner are simulated too,
# since a GPU shows no hazard that leaves the values right.
source "$(dirname "$0")/common.sh"
shard=${1:?usage: simulate.sh I/N}

exec mmacheck run "${suites[@]}" --shard "$shard" --device sim \
  --out "$work/parts/simulated-${shard/\//-of-}"
