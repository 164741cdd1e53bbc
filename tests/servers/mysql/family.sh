# shellcheck shell=bash
# What the scripts for MySQL and MariaDB share. Each defines `install`, `initialise DIR`,
# `serve DIR` and `client ARGUMENT...`, and then calls `main`.
#
# DIR/address takes plain connections and TLS, with the certificate DIR/data/server-cert.pem. The
# user `penstock` has the password `sluice-gate`, and may only replicate. `copier` has the same one,
# and may take snapshots too. Starting again in the
# same DIR keeps the address and the data.
# `server sql DIR` runs statements from standard input as root.

# shellcheck source=tests/servers/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

create() {
    local folder=$1 port
    mkdir -p "$folder"
    port=$(free_ports 1)
    printf %s "127.0.0.1:$port" >"$folder/address"
    cat >"$folder/my.cnf" <<END
[mysqld]
user = $(id -un)
datadir = $folder/data
tmpdir = $folder
socket = $folder/socket
bind_address = 127.0.0.1
port = $port
skip_name_resolve
server_id = 1
log_bin = binlog
loose_binlog_format = ROW
binlog_row_metadata = FULL
max_allowed_packet = 128M
character_set_server = utf8mb4
performance_schema = OFF
innodb_buffer_pool_size = 32M
innodb_use_native_aio = OFF
END
    initialise "$folder" >>"$folder/log" 2>&1 || {
        tail -n 40 "$folder/log" >&2
        return 1
    }
}

sql() {
    client --no-defaults --socket="$1/socket" --user=root --batch --raw --skip-column-names \
        --comments --default-character-set=utf8mb4 "${@:2}"
}

start() {
    local folder=$1 is_new=false
    if [ ! -d "$folder/data" ]; then
        create "$folder"
        is_new=true
    fi
    # A killed server leaves this behind, and the next one would take it for a live rival's.
    rm -f "$folder/socket.lock"
    serve "$folder" </dev/null >>"$folder/log" 2>&1 &
    echo $! >"$folder/pid"
    wait_until_ready "$folder" sql "$folder" --execute='SELECT 1'
    $is_new || return 0
    sql "$folder" <<END
CREATE DATABASE shop;
CREATE USER penstock@'127.0.0.1' IDENTIFIED BY 'sluice-gate';
GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO penstock@'127.0.0.1';
CREATE USER copier@'127.0.0.1' IDENTIFIED BY 'sluice-gate';
GRANT REPLICATION SLAVE, REPLICATION CLIENT, SELECT, LOCK TABLES, RELOAD ON *.* TO copier@'127.0.0.1';
END
}

main() {
    case "${1-} $#" in
    "install 1")
        need openssl openssl
        need ps procps
        install
        ;;
    "start 2") start "$2" ;;
    "stop 2") stop_process "$2" ;;
    "sql 2") sql "$2" ;;
    *)
        echo "usage: $0 install | start DIR | stop DIR | sql DIR" >&2
        exit 2
        ;;
    esac
}
