#!/bin/sh
# Generates the certificate that a cluster's scheduler, workers and clients share.
# Anyone with its private key can run code on the cluster.
set -eu
output_directory=${1:?usage: make-certificate.sh OUTPUT_DIRECTORY}
mkdir -p "$output_directory"
umask 077
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 825 \
    -subj /CN=msdmine -keyout "$output_directory/tls.key" -out "$output_directory/tls.crt"
