#!/bin/sh
# Runs the mlp on the machine's last GPU and a PTX kernel on every GPU, or on simulated ones where it must.
stage=$(cd "$1" && pwd)
no_gpu_that_fits=3

simulated() {
    DEVBOUND_DRIVER="$stage/lib/libdevbound_sim.so" DEVBOUND_SIM_DEVICES=2 CUDA_VISIBLE_DEVICES=0,1 "$@"
}

# Takes what to say if there is no GPU, and then the command.
on_gpu_or_simulator() {
    excuse=$1
    shift
    # The excuse stands in for the error of a missing GPU. Any other is shown.
    { errors=$("$@" 2>&1 >&3); } 3>&1
    status=$?
    if [ $status -ne $no_gpu_that_fits ]; then
        [ -z "$errors" ] || echo "$errors" >&2
        return $status
    fi
    echo "$excuse"
    simulated "$@"
}

on_gpu_or_simulator "No GPU here fits the model, so it runs on GPU 1 of two simulated ones." \
    "$stage/bin/run_model" "$stage/models/et16-mlp" || exit
echo
on_gpu_or_simulator "There is no GPU here, so the kernel runs on two simulated ones." "$stage/bin/launch_kernel"
