// The functions of a model library with no inputs, outputs or weights, but for the one that runs it.
#pragma once

#define SUCCEEDS(name) \
    extern "C" int AOTInductorModelContainer##name() { return 0; }

// The caller's counts start at 0, and stay there.
SUCCEEDS(CreateWithDevice)
#ifndef HAS_INPUTS_AND_WEIGHTS
SUCCEEDS(GetConstantDataSize)
SUCCEEDS(GetConstantDtype)
SUCCEEDS(GetConstantFromFolded)
SUCCEEDS(GetConstantName)
SUCCEEDS(GetConstantOriginalFQN)
SUCCEEDS(GetConstantType)
SUCCEEDS(GetInputName)
SUCCEEDS(GetNumConstants)
SUCCEEDS(GetNumInputs)
#endif
#ifndef HAS_OUTPUTS
SUCCEEDS(GetNumOutputs)
#endif
#ifndef HAS_FOLDING
SUCCEEDS(RunConstantFolding)
#endif
