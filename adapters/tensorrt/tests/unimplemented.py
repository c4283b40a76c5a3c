"""Prints subclasses of the interfaces behind TensorRT's engine and context, whose every method aborts.

The argument is NvInferImpl.h. A stand-in then overrides only what it is meant to be asked.
"""

import re
import sys
from pathlib import Path

header = re.sub(r"//.*", "", Path(sys.argv[1]).read_text())
print("#pragma once\n#include <NvInferRuntime.h>\n#include <cstdlib>\nnamespace nvinfer1::apiv {")
for name in ("CudaEngine", "ExecutionContext"):
    (body,) = re.findall(rf"^class V{name} : .*?^}};", header, re.MULTILINE | re.DOTALL)
    print(f"struct Unimplemented{name} : V{name} {{")
    for declaration in re.findall(r"virtual ([^;]*?)\s*= 0;", body):
        print(f"{declaration} override {{ std::abort(); }}")
    print("};")
print("}")
