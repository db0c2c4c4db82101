#!/usr/bin/env bash
# Make a private authority, and a certificate for each role, in a new folder.
#
#   cluster/tls/certificates.sh FOLDER
#
# Give each host ca.pem and its own role's two files. Keep ca.key to yourself: any certificate that it
# signs can run code on the cluster.
set -euo pipefail
umask 077
mkdir "${1:?usage: certificates.sh FOLDER}"
cd "$1"

new_key=(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes)
openssl req -x509 "${new_key[@]}" -days 365 -subj "/CN=streamreg cluster" -keyout ca.key -out ca.pem \
    -addext "keyUsage=critical,keyCertSign"
for role in scheduler worker client; do
    openssl req -new "${new_key[@]}" -subj "/CN=$role" -keyout "$role.key" |
        openssl x509 -req -days 365 -CA ca.pem -CAkey ca.key -CAcreateserial -out "$role.pem" \
            -extfile <(printf 'basicConstraints=critical,CA:FALSE\nauthorityKeyIdentifier=keyid\n')
done
