#!/bin/sh
# Registers the pools `mansu` and `mansu-control`, the cell deployment, and nightly.yaml at 02:00 UTC.
# Run it from the repository's root with PREFECT_API_URL set. Further flags go to `mansu deploy`:
#   deployments/register.sh --store s3://bucket/prefix --type kubernetes --template deployments/kubernetes.json
exec mansu deploy --pool mansu --schedule deployments/nightly.yaml --cron "0 2 * * *" "$@"
