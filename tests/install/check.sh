#!/bin/bash
# Builds and runs a program outside the checkout in each way that docs/install.md offers, on the installed simulator.
# Arguments, all absolute: an installed prefix, the tarball, the et16-mlp folder, and a folder for Cargo to build in.
# RUNTIME_HEADERS is a CMake list of the folders that have the headers of TensorRT and ONNX Runtime.
set -euo pipefail
prefix=$1 tarball=$2 model=$3/model.pte cargo_folder=$4
checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -r tests/install "$scratch/user"
cp c_examples/launch_kernel.c "$scratch/user"
cd "$scratch"
unset MAKEFLAGS LD_LIBRARY_PATH
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig
DEVBOUND_DRIVER=$(pkg-config --variable=simulator devbound)
export DEVBOUND_DRIVER

expect() {
    local wanted=$1 printed
    printed=$("${@:2}")
    [[ $printed == *"$wanted"* ]] || { echo "${*:2} printed '$printed', which lacks '$wanted'" >&2; return 1; }
}
runs_model() { expect "4 values from GPU 1" "$1" "$model"; }
runs_kernel() { expect "1000 of 1000 values right" "$1"; }
is_static() { [[ $(readelf -d "$1") != *libdevbound* ]]; }
build() { cmake -S user -B "$@" --log-level=WARNING && cmake --build "$1" --parallel 2; }

echo "== pkg-config"
cc user/launch_kernel.c -o shared $(pkg-config --cflags --libs devbound) -Wl,-rpath,"$prefix/lib"
runs_kernel ./shared
cc -fsyntax-only -xc $(pkg-config --cflags devbound) - <<< '#include <devbound_sim.h>'

echo "== the static library, beside another Rust one"
leaked=$(nm --extern-only --defined-only -j "$prefix/lib/libdevbound.a" | sed '/^devbound_/d')
[[ -z $leaked ]] || { echo "libdevbound.a exports $leaked" >&2; exit 1; }
rustc --crate-type staticlib -C lto -O -o libother.a - <<< \
    '#[no_mangle] pub extern "C" fn other() -> bool { std::panic::catch_unwind(|| println!("other")).is_ok() }'
cc user/launch_kernel.c -o static -u other libother.a \
    $(pkg-config --static --cflags --libs devbound | sed 's/-ldevbound/-l:libdevbound.a/')
is_static static
runs_kernel ./static

echo "== find_package"
build found -DCMAKE_PREFIX_PATH="$prefix" -DRUNTIME_HEADERS="$RUNTIME_HEADERS"
expect "1024 bytes for TensorRT" found/runtimes
runs_model found/app
is_static found/app_static
runs_model found/app_static

echo "== the tarball"
mkdir "moved here"
tar -xf "$tarball" -C "moved here" --strip-components 1
unpacked="$scratch/moved here"
DEVBOUND_DRIVER=$unpacked/lib/libdevbound_sim.so
build unpacked -DCMAKE_PREFIX_PATH="$unpacked" -DWITH_ADAPTER=ON
expect "$unpacked/lib/libdevbound.so.0" ldd unpacked/app
runs_model unpacked/app
expect "output 0: float32 [1, 4]" "$unpacked/bin/devbound" run "$model" --device 1
for needed in libdevbound.so.0 libexecutorch.so; do
    expect "$unpacked/lib/devbound-executorch/$needed" ldd "$unpacked/lib/devbound-executorch/libexecutorch_backend_cuda.so"
done
backend=$(< unpacked/triton_backend.txt)
expect "$unpacked/lib/devbound-triton/devbound/libdevbound.so.0" ldd "$backend"
expect "--backend-directory=$unpacked/lib/devbound-triton " "$unpacked/bin/devbound-triton" "${3%/*}" --server echo

echo "== FetchContent"
# A commit of the files as they are now, so that uncommitted changes are tested too.
git init --quiet --initial-branch main origin
git -C origin --work-tree "$checkout" add --all
git -C origin -c user.name=test -c user.email= commit --quiet --message snapshot
build fetched -DREPOSITORY="file://$scratch/origin" -DDEVBOUND_PROFILE=dev -DDEVBOUND_TARGET_DIR="$cargo_folder" \
    -DRUNTIME_HEADERS="$RUNTIME_HEADERS"
expect "1024 bytes for TensorRT" fetched/runtimes
runs_model fetched/app
echo "All five ways work."
