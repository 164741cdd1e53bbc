command -v npm >/dev/null ||
    fail "Node.js is missing; run: apt install npm, or brew install node"
node -e 'const [a, b] = process.versions.node.split("."); process.exit(+(a * 100 + +b < 2019))' ||
    fail "Node.js is older than 20.19; install a newer one, for instance with: nvm install --lts"
if ! cmp -s package-lock.json node_modules/.installed; then
    echo "installing package-lock.json into node_modules" >&2
    npm ci --include=dev --no-audit --no-fund --loglevel=error >&2
    cp package-lock.json node_modules/.installed
fi

world=$(node penstock-sdk/entry.js)
node_modules/.bin/jco componentize .bundle.js --bundle --bundle-config penstock-sdk/bundler.js \
    --wit wit --world-name "$world" --disable fetch-event --out "$draft" >/dev/null
