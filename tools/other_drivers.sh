#!/usr/bin/env bash
# Runs the tests that touch a device on other software drivers: all three, or those named. Further options for
# pytest go in PYTEST_ADDOPTS.
set -euo pipefail
cd "$(dirname "$0")/.."
suite=(.venv/bin/python -m pytest -q -n auto -m "device")
status=0
for driver in ${@:-softpipe swiftshader mesa26}; do
  echo "== $driver"
  case $driver in
    softpipe)  # exactly OpenGL ES 3.1; an interpreter, so the tests on hundreds of megabytes are left out
      GALLIUM_DRIVER=softpipe GCOMPUTE_TEST_DEVICES=gles "${suite[@]}" -m "device and not large" || status=1 ;;
    swiftshader)  # a Vulkan that shares no code with Mesa
      tools/system_packages.sh chromium-common
      VK_ICD_FILENAMES=/usr/lib/chromium/vk_swiftshader_icd.json GCOMPUTE_TEST_DEVICES=vulkan "${suite[@]}" || status=1 ;;
    mesa26 | matrices)  # has cooperative matrices; conda-forge's build has no OpenGL ES
      only=()
      [ "$driver" = mesa26 ] || only=(tests/test_gpu_kernels.py tests/test_conv.py)
      prefix=$PWD/.venv-mesa26
      [ -d "$prefix" ] || micromamba create -q -y -p "$prefix" -c conda-forge 'mesa-lavapipe=26' \
        'vulkan-validation-layers>=1.4'
      VK_ICD_FILENAMES=$(echo "$prefix"/share/vulkan/icd.d/lvp_icd.*.json) \
        VK_LAYER_PATH=$prefix/share/vulkan/explicit_layer.d LD_LIBRARY_PATH=$prefix/lib \
        GCOMPUTE_TEST_DEVICES=vulkan GCOMPUTE_TEST_MATRICES=1 "${suite[@]}" "${only[@]}" || status=1 ;;
    *) echo "unknown driver $driver: choose from softpipe, swiftshader, mesa26 and matrices"; exit 2 ;;
  esac
done
exit $status
