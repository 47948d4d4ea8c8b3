#!/usr/bin/env bash
# Writes the sample of a format with the `paperdesk` on the path, which must be a release that has it: make.sh 0010
set -euo pipefail
samples=$(cd "$(dirname "$0")" && pwd)
desk=$(mktemp -d)
cd "$desk"
cat "$samples/config.toml" "$samples/orders.toml" > config.toml
cp "$samples/resting.py" .
paperdesk run --from 2022-01-03 --to 2022-01-14
paperdesk flatten stored
paperdesk run --from 2022-01-03 --to 2022-01-19
paperdesk resume stored
paperdesk run --from 2022-01-03 --to 2022-01-31 --json > "$samples/desk-$1.json"
paperdesk backup "$samples/desk-$1.tar.gz"
rm -r "$desk"
