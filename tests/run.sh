#!/bin/sh
# Runs every test program beside this script, on the driver that DEVBOUND_DRIVER names or else on the real one.
# Its arguments go to each program, as those of `cargo test` would.
DEVBOUND_TEST_STAGE=$(cd "$(dirname "$0")" && pwd)
export DEVBOUND_TEST_STAGE
# Choices made by timing stay out of the user's cache.
export DEVBOUND_CACHE=off
status=0
for program in "$DEVBOUND_TEST_STAGE"/tests/*; do
    echo "Running ${program##*/}"
    "$program" "$@" || status=1
done
exit $status
