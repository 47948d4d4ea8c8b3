#!/usr/bin/env bash
# Installs or upgrades paperdesk as a service. It keeps an existing config, and starts nothing.
#   sudo deploy/install.sh system      deploy/install.sh user
set -euo pipefail
source=$(cd "$(dirname "$0")/.." && pwd)

case "${1:-}" in
system)
    program=/opt/paperdesk config=/etc/paperdesk/config.toml state=/var/lib/paperdesk
    unit=paperdesk.service units=/etc/systemd/system systemctl="systemctl"
    id paperdesk >/dev/null 2>&1 || useradd --system --user-group --home-dir $state --shell /usr/sbin/nologin paperdesk
    ;;
user)
    program=$HOME/.local/share/paperdesk config=$HOME/.config/paperdesk/config.toml state=$HOME/.local/state/paperdesk
    unit=paperdesk-user.service units=${XDG_CONFIG_HOME:-$HOME/.config}/systemd/user systemctl="systemctl --user"
    ;;
*)
    echo "Usage: $0 system|user" >&2
    exit 2
    ;;
esac

umask 022
"${PYTHON:-python3}" -m venv "$program"
if [ "$1" = system ] && [[ $(realpath "$program/bin/python") =~ ^/(home|root)/ ]]; then
    rm -r "${program:?}/bin"
    echo "The service cannot see home folders, where this Python is. Run again with PYTHON=/usr/bin/python3." >&2
    exit 2
fi
"$program/bin/pip" install --quiet torch==2.13.0
"$program/bin/pip" install --quiet "${source}[notify]"
[ -e "$config" ] || "$program/bin/paperdesk" init --config "$config" --state-dir "$state" >/dev/null
if [ "$1" = system ]; then
    chown root:paperdesk "$config"
    chmod 640 "$config"
    install -d -o paperdesk -g paperdesk -m 700 "$state"
fi
install -D -m 644 "$source/deploy/$unit" "$units/paperdesk.service"

echo "Installed. Edit $config, and then:"
echo "  $systemctl daemon-reload && $systemctl enable paperdesk && $systemctl restart paperdesk"
[ "$1" = system ] || echo "  loginctl enable-linger    # to keep it running after you log out"
