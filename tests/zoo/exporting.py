"""Gets a zoo model's file: by exporting it, or from an archive that has all but its seeded weights."""

from pathlib import Path

import archives
import deployed  # noqa: F401  (it adds its models)
import inductor
import language_models  # noqa: F401  (it adds its models)
import others  # noqa: F401  (it adds its models)
import programs
import torch
from architectures import MODELS as MODELS
from architectures import Case

PROGRAM_SUFFIX = "-pte"


def seeded_case(name: str) -> Case:
    torch.manual_seed(0)
    return MODELS[name.removesuffix(PROGRAM_SUFFIX)]()


def model_file(folder: Path) -> Path:
    return folder / ("model.pte" if folder.name.endswith(PROGRAM_SUFFIX) else "model.pt2")


def archive_of(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.stripped.tar.xz")


def obtain(case: Case, folder: Path) -> Path:
    file = model_file(folder)
    if file.exists():
        return file
    folder.mkdir(parents=True, exist_ok=True)
    if archive_of(folder).exists():
        archives.restore(archive_of(folder), case.module, folder)
    elif file.suffix == ".pte":
        inductor.configure(full_tuning=False)
        programs.lower({"forward": case.export()}, folder)
    else:
        # This only saves a minute of probing the CPU, since no zoo model has a kernel for it.
        torch._inductor.config.cpp.vec_isa_ok = False
        torch._inductor.aoti_compile_and_package(case.export(), package_path=str(file))
    return file


def pack(case: Case, folder: Path) -> None:
    archives.strip(folder, case.module, archive_of(folder))
