#!/usr/bin/env bash
# The workers of one host. Further arguments go to `dask worker`.
#
#   cluster/tls/worker.sh FOLDER tls://HOST:8786 [--nworkers 8 --memory-limit 2GB ...]
set -euo pipefail
folder=${1:?usage: worker.sh FOLDER tls://HOST:PORT [OPTION...]}
scheduler=${2:?give the address of the scheduler}
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
exec dask worker "$scheduler" --protocol tls --nworkers "$(getconf _NPROCESSORS_ONLN)" --nthreads 1 \
    --tls-ca-file "$folder/ca.pem" --tls-cert "$folder/worker.pem" --tls-key "$folder/worker.key" \
    --no-dashboard --dashboard-address 127.0.0.1:0 "${@:3}"
