# shellcheck shell=bash
# What the `server` scripts share.

# Outside the clone, so that the next run need not download again.
# shellcheck disable=SC2034
downloads="${XDG_CACHE_HOME:-$HOME/.cache}/penstock/servers"

# need COMMAND PACKAGE: installs the Debian package unless the command is there.
need() {
    command -v "$1" >/dev/null && return
    if ! command -v apt-get >/dev/null; then
        echo "the server tests need \`$1\`; install it and run them again" >&2
        return 1
    fi
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    [ "$(id -u)" = 0 ] || apt=(sudo "${apt[@]}")
    "${apt[@]}" update
    "${apt[@]}" install -y --no-install-recommends "$2"
}

# conda_package NAME=VERSION: installs a conda-forge package under $downloads, unless it is there.
# Its programs are in "$(conda_prefix NAME=VERSION)/bin".
conda_package() {
    local prefix
    prefix=$(conda_prefix "$1")
    [ -f "$prefix/.installed" ] && return
    if ! command -v micromamba >/dev/null; then
        echo "the server tests need \`micromamba\` to get $1 from conda-forge;" \
            "install it and run them again" >&2
        return 1
    fi
    # A prefix is written into its programs, so it cannot be made elsewhere and then moved.
    rm -rf "$prefix"
    micromamba create --yes --quiet --root-prefix "$downloads/conda" --prefix "$prefix" \
        --override-channels --channel conda-forge "$1" >&2 &&
        touch "$prefix/.installed"
}

conda_prefix() {
    echo "$downloads/${1//=/-}"
}

# maven_jars POM DIR [OPTION...]: gathers the jars that the POM depends on, unless DIR is there.
maven_jars() {
    [ -d "$2" ] && return
    need mvn maven
    mvn --batch-mode --quiet --file "$1" "${@:3}" \
        org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
        -DincludeScope=runtime -DoutputDirectory="$2.partial"
    mv "$2.partial" "$2"
}

# free_ports COUNT: prints ports that are free on loopback. They are below the range that Linux
# gives to outgoing connections, so nothing takes one while its server restarts.
free_ports() {
    perl -MIO::Socket::INET -e '
        my @sockets;
        while (@sockets < $ARGV[0]) {
            my $port = 20000 + int rand 12000;
            push @sockets, IO::Socket::INET->new(LocalAddr => "127.0.0.1:$port", Listen => 1) // ();
        }
        print join(" ", map { $_->sockport } @sockets), "\n"' "$1"
}

# A process that has ended stays a zombie where nothing reaps orphans.
is_running() {
    [[ $(ps -o stat= -p "$1") == [^Z]* ]]
}

# wait_until_ready DIR COMMAND...: waits for the command to pass, while the process DIR/pid lives.
wait_until_ready() {
    local folder=$1 deadline=$((SECONDS + 180))
    shift
    until "$@" >/dev/null 2>&1; do
        if ! is_running "$(cat "$folder/pid")" || ((SECONDS > deadline)); then
            echo "the server in $folder did not start:" >&2
            tail -n 40 "$folder/log" >&2
            return 1
        fi
        sleep 0.2
    done
}

# stop_process DIR: kills the process DIR/pid, and waits for it to end.
stop_process() {
    [ -f "$1/pid" ] || return 0
    local pid
    pid=$(cat "$1/pid")
    kill -KILL "$pid" 2>/dev/null || true
    while is_running "$pid"; do sleep 0.1; done
    rm "$1/pid"
}

# self_signed DIR: makes DIR/server.pem for 127.0.0.1, and its key DIR/server.key.
self_signed() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
        -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE \
        -keyout "$1/server.key" -out "$1/server.pem" 2>>"$1/log"
}
