python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null ||
    fail "python3 is missing or older than 3.11; run: apt install python3-venv, or brew install python"
# Installs again when the requirements change, or the project moves, which breaks a venv.
if ! cmp -s requirements.txt .venv/installed || ! .venv/bin/componentize-py -V >/dev/null 2>&1; then
    echo "installing requirements.txt into .venv" >&2
    python3 -m venv --clear .venv || fail "Python has no venv module; run: apt install python3-venv"
    .venv/bin/python -m pip install --quiet --disable-pip-version-check -r requirements.txt
    cp requirements.txt .venv/installed
fi

target=$(.venv/bin/python -m penstock_sdk.project)
VIRTUAL_ENV=$PWD/.venv .venv/bin/componentize-py --quiet --wit-path wit --world "${target% *}" \
    componentize "${target#* }" --output "$draft"
