#!/usr/bin/env bash
# Writes the sample of a format with the `paperdesk` on the path, which must be a release that has it: make.sh 0003
set -euo pipefail
cd "$(dirname "$0")"
PAPERDESK_STATE_DIR=$(mktemp -d)
export PAPERDESK_STATE_DIR
paperdesk run --from 2022-01-03 --to 2022-01-14
paperdesk flatten stored
paperdesk run --from 2022-01-03 --to 2022-01-19
paperdesk resume stored
paperdesk run --from 2022-01-03 --to 2022-01-31 --json > "desk-$1.json"
paperdesk backup "desk-$1.tar.gz"
rm -r "$PAPERDESK_STATE_DIR"
