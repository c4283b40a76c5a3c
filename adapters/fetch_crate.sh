#!/bin/sh
# Unpacks a crate that carries a runtime's headers. Arguments: its name, its version, its SHA-256 and a new folder.
set -eu
name=$1 version=$2 digest=$3 folder=$4
# This downloads the one crate, where `cargo fetch` would bring all that it depends on.
(cd / && cargo info --quiet "$name@$version" > /dev/null)
set -- "${CARGO_HOME:-$HOME/.cargo}"/registry/cache/*/"$name-$version.crate"
echo "$digest  $1" | sha256sum --check --quiet
rm -rf "$folder"
mkdir -p "$folder"
tar -xzf "$1" -C "$folder" --strip-components 1
