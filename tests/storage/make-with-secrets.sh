#!/usr/bin/env bash
# Writes a whole state folder with the `paperdesk` on the path, a release that stored secrets: make-with-secrets.sh 0005
set -euo pipefail
samples=$(cd "$(dirname "$0")" && pwd)
cd "$(mktemp -d)"
cp "$samples/secrets.toml" config.toml
cp "$samples/../daemon/leaky.py" .
export EXPECTED='hush/one+é'
paperdesk run --from 2022-01-03 --to 2022-01-07
mkdir -p state/backups state/training
paperdesk backup state/backups/format-0002-20220107.tar.gz
paperdesk restore state/backups/format-0002-20220107.tar.gz
paperdesk run --from 2022-01-03 --to 2022-01-12
cp -r state/models/* state/training/challenge-1
touch trouble
paperdesk run --from 2022-01-03 --to 2022-01-14 || true  # the account halts
tar czf "$samples/secrets-$1.tar.gz" --owner 0 --group 0 state
rm -r "$PWD"
