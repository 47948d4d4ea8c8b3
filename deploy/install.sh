#!/usr/bin/env bash
# Installs or upgrades paperdesk as a service. It keeps an existing config, and starts nothing.
#   sudo deploy/install.sh system [--gpu|--cpu]      deploy/install.sh user [--gpu|--cpu]
# It takes the small CPU build of torch, or with --gpu the CUDA build. An upgrade keeps the last choice.
# TORCH_INDEX_URL names another package index for torch, such as a mirror.
set -euo pipefail
source=$(cd "$(dirname "$0")/.." && pwd)

usage() {
    echo "Usage: $0 system|user [--gpu|--cpu]" >&2
    exit 2
}
case "$#:${2:-}" in
1: | 2:--gpu | 2:--cpu) asked=${2:-} ;;
*) usage ;;
esac

case "$1" in
system)
    program=/opt/paperdesk config=/etc/paperdesk/config.toml state=/var/lib/paperdesk
    unit=paperdesk.service units=/etc/systemd/system systemctl="systemctl"
    id paperdesk >/dev/null 2>&1 || useradd --system --user-group --home-dir $state --shell /usr/sbin/nologin paperdesk
    ;;
user)
    program=$HOME/.local/share/paperdesk config=$HOME/.config/paperdesk/config.toml state=$HOME/.local/state/paperdesk
    unit=paperdesk-user.service units=${XDG_CONFIG_HOME:-$HOME/.config}/systemd/user systemctl="systemctl --user"
    ;;
*) usage ;;
esac

umask 022
"${PYTHON:-python3}" -m venv "$program"
if [ "$1" = system ] && [[ $(realpath "$program/bin/python") =~ ^/(home|root)/ ]]; then
    rm -r "${program:?}/bin"
    echo "The service cannot see home folders, where this Python is. Run again with PYTHON=/usr/bin/python3." >&2
    exit 2
fi

previous=$(cat "$program/torch-choice" 2>/dev/null || true)
choice=${asked:-${previous:---cpu}}
torch=(torch==2.13.0)
if [ "$choice" = --cpu ]; then
    torch+=(--index-url "${TORCH_INDEX_URL:-https://download.pytorch.org/whl/cpu}")
elif [ -n "${TORCH_INDEX_URL:-}" ]; then
    torch+=(--index-url "$TORCH_INDEX_URL")
fi
# Both builds have the same version, so pip would keep the one that is there.
[ -z "$asked" ] || [ "$asked" = "$previous" ] || torch+=(--force-reinstall)
if ! "$program/bin/pip" install --quiet "${torch[@]}"; then
    echo "torch could not be installed. If its index is out of reach, set TORCH_INDEX_URL to a mirror." >&2
    exit 1
fi
[ -z "$asked" ] || echo "$asked" >"$program/torch-choice"

"$program/bin/pip" install --quiet "${source}[notify]"
[ -e "$config" ] || "$program/bin/paperdesk" init --config "$config" --state-dir "$state" >/dev/null
if [ "$1" = system ]; then
    chown root:paperdesk "$config"
    chmod 640 "$config"
    install -d -o paperdesk -g paperdesk -m 700 "$state"
    if [ "$choice" = --gpu ]; then
        install -D -m 644 "$source/deploy/gpu.conf" "$units/paperdesk.service.d/paperdesk-gpu.conf"
    else
        rm -f "$units/paperdesk.service.d/paperdesk-gpu.conf"
    fi
fi
install -D -m 644 "$source/deploy/$unit" "$units/paperdesk.service"

echo "Installed. Edit $config, and then:"
echo "  $systemctl daemon-reload && $systemctl enable paperdesk && $systemctl restart paperdesk"
[ "$1" = system ] || echo "  loginctl enable-linger    # to keep it running after you log out"
