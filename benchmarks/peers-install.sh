#!/usr/bin/env bash
# Install the Paillier libraries that peers.py compares with, each in its own environment.
# Usage: benchmarks/peers-install.sh [FOLDER]
# Needs x86-64 Linux, Python 3.11 and Python 3.8 (or PYTHON311 and PYTHON38 naming them).
set -euo pipefail
folder=${1:-out/peers}

"${PYTHON311:-python3.11}" -m venv "$folder/heu"
"$folder/heu/bin/pip" install -q --no-deps sf-heu==0.5.2b0 numpy==1.26.4

"${PYTHON311:-python3.11}" -m venv "$folder/pypaillier"
"$folder/pypaillier/bin/pip" install -q pypaillier==0.8.0

"${PYTHON38:-python3.8}" -m venv "$folder/ipcl"
"$folder/ipcl/bin/pip" install -q --no-deps ipcl-python==2.0.0 numpy==1.23.1 gmpy2==2.2.2 cachetools==5.5.2
