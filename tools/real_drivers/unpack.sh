#!/usr/bin/env bash
# unpack.sh FOLDER amd64|arm64|intel-shim|arm-moderngl
# Unpacks Mesa from Debian's trixie-backports, with its own C library, into FOLDER; or builds there the one no-op
# kernel interface that Debian does not package, or moderngl for Arm. Needs Debian on x86-64, or DEBIAN_MIRROR.
set -euo pipefail
cd "$(dirname "$0")/../.."
root=$1 wanted=$2
if [[ $wanted = arm* ]]; then architecture=arm64; else architecture=amd64; fi
python=${PYTHON:-.venv/bin/python}

tools/system_packages.sh debian-archive-keyring
rm -rf "$root/work"
mkdir -p "$root"/work/{lists/partial,archives/partial,empty}
touch "$root/work/status"
# The mirror that this machine uses already, unless another is named.
mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$')}
for line in "deb trixie" "deb trixie-backports" "deb-src trixie-backports"; do
  echo "${line% *} [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror ${line#* } main"
done >"$root/work/sources.list"
apt=(apt-get -qq -o Dir::Etc::SourceList="$root/work/sources.list" -o Dir::Etc::SourceParts="$root/work/empty"
  -o Dir::State::Lists="$root/work/lists" -o Dir::State::Status="$root/work/status" -o Dir::Cache="$root/work"
  -o APT::Architecture="$architecture" -o APT::Architectures="$architecture"
  -o Debug::NoLocking=true -o APT::Sandbox::User="$(id -un)")
"${apt[@]}" update

unpack_packages() {
  "${apt[@]}" install -y --download-only --no-install-recommends -t trixie-backports \
    mesa-drm-shim mesa-vulkan-drivers libegl1 libegl-mesa0 "$@"
  for package in "$root"/work/archives/*.deb; do dpkg-deb -x "$package" "$root"; done
}

# By Arm's own Python, and from wheels alone: as on a board that has no compiler. Debian's is older than gcompute asks.
install_on_arm() {
  "$python" -m pip wheel -q --no-deps --wheel-dir "$root/work" .
  local lib=$root/usr/lib/aarch64-linux-gnu pip
  pip=$("$python" -c 'import pip; print(pip.__path__[0])')
  qemu-aarch64 -cpu cortex-a72 "$lib/ld-linux-aarch64.so.1" --library-path "$lib" "$root/usr/bin/python3" "$pip" \
    install -q --only-binary :all: --ignore-requires-python --no-compile --upgrade \
    --target "$root/site" "$(echo "$root"/work/*.whl)[vulkan,onnx]"
}

# It has no wheel for Arm Linux. A cross compiler builds its one C++ file much sooner than an emulated one would.
build_arm_moderngl() (
  tools/system_packages.sh g++-aarch64-linux-gnu
  "$python" -m pip download -q --no-deps --no-binary moderngl --dest "$root/work" moderngl
  cd "$root/work"
  "${apt[@]}" install -y --download-only --no-install-recommends libpython3-dev
  for package in archives/libpython3*-dev_*.deb; do dpkg-deb -x "$package" .; done
  tar xf moderngl-*.tar.gz --strip-components=1
  aarch64-linux-gnu-g++ -shared -fPIC -fpermissive -I usr/include -I usr/include/python3.* src/moderngl.cpp \
    -o moderngl/mgl.so
  cp -r moderngl _moderngl.py "$root"
)

build_intel_shim() (
  tools/system_packages.sh g++ pkg-config bison flex libdrm-dev libexpat1-dev zlib1g-dev
  "$python" -m venv "$root/work/tools"
  cd "$root/work"
  tools/bin/pip install -q meson ninja mako pyyaml packaging
  "${apt[@]}" source --download-only mesa
  tar xf mesa_*.orig.tar.?z
  PATH=$PWD/tools/bin:/usr/bin:/bin
  meson setup build mesa-*/ --buildtype=plain --wrap-mode=nodownload -Dtools=drm-shim,intel -Dgallium-drivers= \
    -Dvulkan-drivers= -Dplatforms= -Dopengl=false -D{llvm,glx,egl,gbm}=disabled >/dev/null
  ninja --quiet -C build src/intel/tools/libintel_noop_drm_shim.so
  cp build/src/intel/tools/libintel_noop_drm_shim.so "$root"
)

case $wanted in
  amd64) unpack_packages ;;
  arm64) tools/system_packages.sh qemu-user; unpack_packages python3; install_on_arm ;;
  arm-moderngl) build_arm_moderngl ;;
  intel-shim) build_intel_shim ;;
esac
rm -r "$root/work"
touch "$root/ready"
