# shellcheck shell=bash
# Functions that set up a throwaway Postgres on loopback. The soak and the journal's benchmarks source this file.

postgres_bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)

# Prints the words that run a program in the folder $1. Postgres refuses to run as root.
as_server() {
    [ "$(id -u)" != 0 ] || printf 'runuser -u postgres -- '
    echo "env -C $1"
}

# Prints the pg_ctl command for the cluster in the folder $1.
control_of() {
    echo "$(as_server "$1") $postgres_bin/pg_ctl --silent --wait -D data -l ${POSTGRES_LOG:-/dev/null}"
}

# Creates the cluster $1/data, whose login `owner` has the password in the file $1/password.
create_cluster() {
    [ "$(id -u)" != 0 ] || chown postgres "$1"
    openssl rand -hex 16 > "$1/password"
    $(as_server "$1") "$postgres_bin/initdb" -D data -U owner --pwfile password -A scram-sha-256 -E UTF8 --no-sync > /dev/null
    printf "listen_addresses = '127.0.0.1'\nunix_socket_directories = ''\n" >> "$1/data/postgresql.conf"
}

# Gives the cluster in the folder $1 a free port, and prints that port.
assign_port() {
    local port
    port=$(python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
    echo "port = $port" >> "$1/data/postgresql.conf"
    echo "$port"
}
