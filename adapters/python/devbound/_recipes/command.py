"""Exports a model of transformers to a .pt2, and checks it against eager PyTorch."""

import argparse
import sys

from ..errors import Error, ExportError
from . import DTYPES, TASKS, export_pretrained


def main() -> None:
    parser = argparse.ArgumentParser(prog="devbound-export", description=__doc__)
    parser.add_argument("source", metavar="MODEL", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("path", metavar="FILE", help="the .pt2 to write")
    parser.add_argument("--task", choices=TASKS, help="default: what the checkpoint's class is for")
    parser.add_argument("--dtype", choices=DTYPES, help="default: the checkpoint's")
    parser.add_argument("--device", default="0", help="the GPU that compiles and checks it (default: 0)")
    parser.add_argument("--max-batch", type=int, help="the most rows of a call, or conversations at once")
    parser.add_argument("--max-length", type=int, help="the most tokens of each")
    parser.add_argument(
        "--tolerance", type=float, help="how far a result may be from eager's, as a share of the largest"
    )
    parser.add_argument("--quiet", action="store_true", help="print no progress")
    try:
        export_pretrained(**vars(parser.parse_args()))
    except ImportError as error:
        sys.exit(f"devbound-export: {error}; install devbound[transformers]")
    except (Error, ExportError, OSError, ValueError) as error:
        sys.exit(f"devbound-export: {error}")
