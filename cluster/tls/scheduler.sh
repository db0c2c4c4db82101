#!/usr/bin/env bash
# A scheduler that admits only holders of a certificate from certificates.sh.
#
#   cluster/tls/scheduler.sh FOLDER HOST [PORT]      HOST is this machine's address on the cluster's network
#
# Its web pages have no login, so they stay on loopback: ssh -L 8787:127.0.0.1:8787 HOST
set -euo pipefail
folder=${1:?usage: scheduler.sh FOLDER HOST [PORT]}
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
exec dask scheduler --protocol tls --host "${2:?give the address to listen on}" --port "${3:-8786}" \
    --tls-ca-file "$folder/ca.pem" --tls-cert "$folder/scheduler.pem" --tls-key "$folder/scheduler.key" \
    --dashboard-address 127.0.0.1:8787
