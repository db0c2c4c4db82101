#!/usr/bin/env bash
# A scheduler and workers on this machine, reachable from it alone. Ctrl-C stops them.
#
#   cluster/one_machine.sh [WORKERS] [PORT]
#   streamreg fit trips/ --target fare --scheduler tcp://127.0.0.1:8786 -o fare.streamreg
#
# Any user of this machine can reach loopback. If you share it, use tls/ instead.
set -euo pipefail
workers=${1:-$(getconf _NPROCESSORS_ONLN)}
port=${2:-8786}

# Workers first: without their scheduler, they take half a minute to leave.
trap 'for job in ${worker-} ${scheduler-}; do kill "$job" && wait "$job" || true; done' EXIT
dask scheduler --host 127.0.0.1 --port "$port" --dashboard-address 127.0.0.1:8787 &
scheduler=$!
dask worker "tcp://127.0.0.1:$port" --host 127.0.0.1 --nworkers "$workers" --nthreads 1 \
    --no-dashboard --dashboard-address 127.0.0.1:0 &
worker=$!
wait
