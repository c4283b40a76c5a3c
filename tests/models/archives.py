"""Packs a fixture's folder, whole or with its seeded weights blanked out."""

import hashlib
import json
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from torch import Tensor, nn

from cases import raw_bytes

MANIFEST = "stripped.json"
SMALLEST_STRIPPED_BYTES = 4096


def pack(folder: Path, archive: Path, effort: Literal[0, 6] = 6) -> None:
    """The same files always give the same archive."""

    def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.uid = entry.gid = 0
        entry.uname = entry.gname = "root"
        entry.mode = 0o755 if entry.isdir() else 0o644
        entry.mtime = int(datetime(2026, 1, 1, tzinfo=UTC).timestamp())
        return entry

    with tarfile.open(archive, "w:xz", format=tarfile.GNU_FORMAT, preset=effort) as tar:
        tar.add(folder, folder.name, filter=anonymous)


def plain_parts(name: str, tensor: Tensor) -> Iterator[tuple[str, Tensor]]:
    """A quantized weight wraps several tensors."""
    if hasattr(tensor, "__tensor_flatten__"):
        for part in tensor.__tensor_flatten__()[0]:
            yield from plain_parts(f"{name}.{part}", getattr(tensor, part))
    else:
        yield name, tensor


def weights_of(module: nn.Module) -> dict[str, bytes]:
    """A tied weight is there under each of its names, since a file may hold it as often."""
    parameters = module.named_parameters(remove_duplicate=False)
    return {name: raw_bytes(part) for parameter in parameters for name, part in plain_parts(*parameter)}


def strip(folder: Path, module: nn.Module, archive: Path) -> None:
    """Packs the folder with zeros wherever a file holds one of the module's larger weights."""
    # Zeros would be found where another weight has been blanked.
    weights = {name: it for name, it in weights_of(module).items() if len(it) >= SMALLEST_STRIPPED_BYTES and any(it)}
    manifest = {}
    with tempfile.TemporaryDirectory() as scratch:
        stripped = Path(shutil.copytree(folder, Path(scratch, folder.name)))
        for file in sorted(stripped.glob("*.pt[de2]")):
            data = bytearray(file.read_bytes())
            digest = hashlib.sha256(data).hexdigest()
            offsets = {}
            end = 0
            for name, weight in weights.items():
                # A file has its weights mostly in their order.
                if (offset := data.find(weight, end)) >= 0 or (offset := data.find(weight)) >= 0:
                    end = offset + len(weight)
                    data[offset:end] = bytes(len(weight))
                    offsets[name] = offset
            file.write_bytes(data)
            manifest[file.name] = {"sha256": digest, "offsets": offsets}
        (stripped / MANIFEST).write_text(json.dumps(manifest))
        # Gigabytes of zeros would take minutes at the usual effort.
        pack(stripped, archive, effort=0)


def restore(archive: Path, module: nn.Module, folder: Path) -> None:
    """Undoes `strip`, and checks that each file is again what the exporter wrote."""
    shutil.unpack_archive(archive, folder.parent, filter="data")
    weights = weights_of(module)
    for file, record in json.loads((folder / MANIFEST).read_text()).items():
        data = bytearray((folder / file).read_bytes())
        for name, offset in record["offsets"].items():
            data[offset : offset + len(weights[name])] = weights[name]
        if hashlib.sha256(data).hexdigest() != record["sha256"]:
            raise SystemExit(f"{folder / file} differs from the exported file; restore with the PyTorch that made it")
        (folder / file).write_bytes(data)
    (folder / MANIFEST).unlink()
