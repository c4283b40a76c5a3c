"""What each figure is held to.

A peer's overhead is CPU time, so the size of a lead over it says more about the host than about devbound. A call is
therefore held to the bare graph of its kernels, and only has to be no slower than its peer. A warm allocation,
a launch and a second load have no target, since no user feels them.
"""

Targets = list[tuple[str, str, float]]
PROGRAMS = ("mlp", "convnet", "encoder", "minilm", "resnet18")
PACKAGES = ("default-mlp", "default-encoder")

# Ours, the peer, and how many times faster ours must be.
FASTER: Targets = [
    *[(f"{name}/{ours}", f"{name}/stock_graphs", 1) for name in PROGRAMS for ours in ("host", "adapter")],
    *[(f"{name}/device", f"{name}/pytorch", 1) for name in PACKAGES],
    ("encoder/prepared", "encoder/bare_graph", 1.05),
    ("encoder/threads_4", "encoder/threads_1", 3),
    *[(f"first-{name}/load", f"first-{name}/stock_load", 1) for name in PROGRAMS],
]
# Ours, the limit, and how many times that ours may be.
WITHIN: Targets = [
    ("mlp/host", "mlp/bare_graph", 1.3),
    ("mlp/adapter", "mlp/bare_graph", 2.5),
    ("mlp/device", "mlp/bare_graph", 1.08),
    ("convnet/host", "convnet/bare_graph", 1.15),
    ("encoder/host", "encoder/bare_graph", 1.03),
    ("encoder/device", "encoder/bare_graph", 1.02),
    ("default-mlp/device", "default-mlp/bare_graph", 1.08),
    ("default-encoder/device", "default-encoder/bare_graph", 1.02),
    ("scaling/pool_200", "scaling/pool_behind_mutex_200", 2),
    ("scaling/record_plans_10000", "scaling/record_plans_1000", 15),
    ("scaling/clone_plans_10000", "scaling/clone_plans_1000", 15),
    ("scaling/clones_50000", "scaling/clones_5000", 15),
    *[(f"{name}/gpu_mib", f"{name}/stock_graphs_gpu_mib", 1) for name in PROGRAMS],
]
# Ours, the base, and how many microseconds more ours may take.
ABOVE: Targets = [("mlp/device_moving", "mlp/device", 2)]


def report(medians: dict[str, float]) -> int:
    """Print how each target fares, and return how many were measured and missed."""
    missed = 0
    for targets, wording in ((FASTER, "times faster than"), (WITHIN, "times"), (ABOVE, "us more than")):
        for ours, other, goal in targets:
            if not (medians.get(ours) and medians.get(other)):
                print(f"absent {ours} against {other}")
                continue
            if targets is FASTER:
                value = medians[other] / medians[ours]
            else:
                value = medians[ours] / medians[other] if targets is WITHIN else medians[ours] - medians[other]
            holds = value >= goal if targets is FASTER else value <= goal
            missed += not holds
            print(f"{'holds ' if holds else 'MISSED'} {ours} is {value:.3f} {wording} {other} (target {goal})")
    return missed
