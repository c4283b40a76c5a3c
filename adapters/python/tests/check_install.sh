#!/usr/bin/env bash
# Installs the package into a new environment, and runs the README's example there: check_install.sh MODELS PACKAGE [--suite]
set -euo pipefail
tests=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH LD_LIBRARY_PATH

"${PYTHON:-python3}" -m venv environment
PATH=$scratch/environment/bin:$PATH
pip install --quiet --disable-pip-version-check --no-compile "$2"
DEVBOUND_DRIVER=$(python -c 'import devbound; print(devbound.SIMULATOR)')
export DEVBOUND_DRIVER DEVBOUND_SIM_DEVICES=2 DEVBOUND_CACHE=$scratch/cache DEVBOUND_TEST_MODELS=$1

cp "$1"/et16-mlp/*.pt? .
sed -n '/^```python$/,/^```$/{/^```/!p}' "$tests/../../../README.md" > example.py
python example.py | grep -x '(1, 4)'
devbound run model.pte --device 1

if [ "${3:-}" = --suite ]; then
    pip install --quiet --disable-pip-version-check --no-compile --requirement "$tests/requirements.txt"
    pytest --quiet -ra -p no:cacheprovider "$tests"
fi
