# shellcheck shell=sh
# Sourced by the launchers: finds the program beside them, or else on the PATH.
launch() {
    folder=$(dirname "$(readlink -f "$0")")
    ROCKETMQ_HOME=${ROCKETMQ_HOME:-$(dirname "$folder")}
    RETROROCKET_LAUNCHER=1
    export ROCKETMQ_HOME RETROROCKET_LAUNCHER
    for program in "$folder/retrorocket" "$folder/../target/release/retrorocket" "$(command -v retrorocket)"; do
        [ -x "$program" ] || continue
        if [ -n "${RMQ_NUMA_NODE:-}" ] && numactl --cpunodebind="$RMQ_NUMA_NODE" true 2>/dev/null; then
            exec numactl --cpunodebind="$RMQ_NUMA_NODE" --membind="$RMQ_NUMA_NODE" "$program" "$@"
        fi
        exec "$program" "$@"
    done
    echo "error: retrorocket is neither in $folder nor on the PATH; build it with 'cargo build --release'" >&2
    exit 1
}
