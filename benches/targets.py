"""What each figure is held to."""

Targets = list[tuple[str, str, float]]
PROGRAMS = ("mlp", "convnet", "encoder", "minilm", "resnet18")

# Ours, the peer, and how many times faster ours must be.
FASTER: Targets = [
    ("mlp/host", "mlp/stock", 4.5),
    ("mlp/host", "mlp/stock_graphs", 3),
    ("convnet/host", "convnet/stock_graphs", 1.25),
    ("encoder/host", "encoder/stock", 2.2),
    ("encoder/host", "encoder/stock_graphs", 1.08),
    ("minilm/host", "minilm/stock_graphs", 1),
    ("resnet18/host", "resnet18/stock_graphs", 1),
    *[(f"{name}/adapter", f"{name}/stock_graphs", 1.5 if name == "mlp" else 1) for name in PROGRAMS],
    ("default-mlp/device", "default-mlp/pytorch", 3),
    ("default-encoder/device", "default-encoder/pytorch", 3),
    ("primitives/pool_on_our_stream", "primitives/drivers_pool", 6),
    ("primitives/pool_on_our_stream", "primitives/caching_allocator", 1),
    ("primitives/pool_on_host_stream", "primitives/drivers_pool", 1),
    ("encoder/threads_4", "encoder/threads_1", 3),
    *[(f"{name}/load", f"{name}/stock_load", 1) for name in PROGRAMS],
    *[(f"first-{name}/load", f"first-{name}/stock_load", 1) for name in PROGRAMS],
]
# Ours, the limit, and how many times that ours may be.
WITHIN: Targets = [
    ("mlp/host", "mlp/bare_graph", 1.3),
    ("mlp/device", "mlp/bare_graph", 1.08),
    ("encoder/device", "encoder/bare_graph", 1.02),
    ("primitives/checked_launch", "primitives/raw_launch", 1.05),
    ("scaling/pool_200", "scaling/pool_behind_mutex_200", 2),
    ("scaling/record_plans_10000", "scaling/record_plans_1000", 15),
    ("scaling/clone_plans_10000", "scaling/clone_plans_1000", 15),
    ("scaling/clones_50000", "scaling/clones_5000", 15),
    *[(f"{name}/gpu_mib", f"{name}/stock_graphs_gpu_mib", 1) for name in PROGRAMS],
]
# Ours, the base, and how many microseconds more ours may take.
ABOVE: Targets = [("mlp/device_moving", "mlp/device", 2)]


def report(medians: dict[str, float]) -> None:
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
            print(f"{'holds ' if holds else 'MISSED'} {ours} is {value:.3f} {wording} {other} (target {goal})")
