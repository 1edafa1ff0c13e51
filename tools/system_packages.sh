#!/usr/bin/env bash
# Installs those of the named Debian or Ubuntu packages that are missing, saying so first.
set -euo pipefail
if ! command -v dpkg-query >/dev/null; then
  echo "This is not Debian or Ubuntu: please see that you have the equivalents of $*"
  exit 0
fi
missing=()
for package in "$@"; do
  dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed || missing+=("$package")
done
[ ${#missing[@]} -eq 0 ] && exit 0
echo "Installing missing system packages with apt-get: ${missing[*]}"
as_root=()
[ "$(id -u)" -eq 0 ] || as_root=(sudo)
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
