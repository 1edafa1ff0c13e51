#!/usr/bin/env bash
# Runs Python on Mesa's real driver for an AMD GPU, over a kernel interface that does nothing: shaders are compiled
# and work is submitted, but nothing is computed. AMDGPU_GPU_ID chooses the chip. Needs Debian on x86-64, or DEBIAN_MIRROR.
# The driver and its own C library are unpacked from Debian's trixie-backports into .venv-radeon; nothing is installed.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD/.venv-radeon
if [ ! -e "$root/unpacked" ]; then
  tools/system_packages.sh debian-archive-keyring
  mkdir -p "$root"/apt/{lists/partial,archives/partial,empty}
  touch "$root/apt/status"
  # The mirror that this machine uses already, unless another is named.
  mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$')}
  for suite in trixie trixie-backports; do
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
  done >"$root/apt/sources.list"
  apt=(apt-get -qq -o Dir::Etc::SourceList="$root/apt/sources.list" -o Dir::Etc::SourceParts="$root/apt/empty"
    -o Dir::State::Lists="$root/apt/lists" -o Dir::State::Status="$root/apt/status" -o Dir::Cache="$root/apt"
    -o Debug::NoLocking=true -o APT::Sandbox::User="$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" install -y --download-only --no-install-recommends -t trixie-backports mesa-vulkan-drivers mesa-drm-shim
  for package in "$root"/apt/archives/*.deb; do dpkg-deb -x "$package" "$root"; done
  rm -r "$root/apt"
  touch "$root/unpacked"
fi
lib=$root/usr/lib/x86_64-linux-gnu
export AMDGPU_GPU_ID=${AMDGPU_GPU_ID:-navi31}
VK_DRIVER_FILES=$(echo "$root"/usr/share/vulkan/icd.d/radeon_icd*.json) \
  exec "$lib/ld-linux-x86-64.so.2" --library-path "$lib" --preload "$lib/libamdgpu_noop_drm_shim.so" .venv/bin/python "$@"
