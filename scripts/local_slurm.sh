#!/usr/bin/env bash
# Runs a command beside a throwaway SLURM cluster that listens on loopback only:
#
#     scripts/local_slurm.sh pytest -m slurm
#
# Needs root, and Debian's slurmctld, slurmd, slurm-client and munge.
set -euo pipefail

scratch=$(mktemp -d /tmp/slurm.XXXXXX)
chmod 755 "$scratch"
mkdir "$scratch/state" "$scratch/spool"
host=$(hostname -s)
read -r controller node < <(python3 -c '
import socket
print(*(s.getsockname()[1] for s in [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]))')

export SLURM_CONF=$scratch/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=jaxpg
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$controller
SlurmdPort=$node
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
# A requeued job waits for its credential to expire.
AuthInfo=socket=$scratch/munge.socket,cred_expire=5
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
KillWait=10
MailProg=/bin/true
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/slurmd.pid
SlurmctldLogFile=$scratch/slurmctld.log
SlurmdLogFile=$scratch/slurmd.log
NodeName=$host NodeAddr=127.0.0.1 CPUs=4 State=UNKNOWN
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP
CONF

daemons=()
stop() {
    if ((${#daemons[@]} == 3)); then
        timeout 10 scancel --me --quiet || true
        timeout 20 sh -c 'while [ -n "$(squeue --noheader)" ]; do sleep 0.2; done' || true
    fi
    kill "${daemons[@]}" 2>/dev/null || true
    wait
    rm -rf "$scratch"
}
trap stop EXIT

await() {
    timeout 30 sh -c "until $1; do sleep 0.1; done" && return
    echo "SLURM did not start." >&2
    tail -n 20 "$scratch"/*.log >&2
    return 1
}

(umask 077 && head -c 128 /dev/urandom >"$scratch/munge.key")
munged --foreground --force --key-file "$scratch/munge.key" --socket "$scratch/munge.socket" \
    --pid-file "$scratch/munge.pid" --seed-file "$scratch/munge.seed" 2>"$scratch/munge.log" &
daemons+=($!)
await "test -S '$scratch/munge.socket'"
slurmctld -D >/dev/null 2>&1 &
daemons+=($!)
slurmd -D >/dev/null 2>&1 &
daemons+=($!)
await "sinfo --noheader --format=%T 2>/dev/null | grep -qx idle"

"$@"
