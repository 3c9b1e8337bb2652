#!/bin/sh
# A private Slurm of one node, on 127.0.0.1 and with accounting off. It runs until this script is stopped.
#   tests/slurm.sh FOLDER CONTROLLER_PORT NODE_PORT &
#   export SLURM_CONF=FOLDER/slurm.conf
# It needs Debian's slurmctld, slurmd, slurm-client and munge. Its one "GPU" is /dev/null.
set -eu
PATH=$PATH:/usr/sbin
folder=$(cd "$1" && pwd)
export SLURM_CONF="$folder/slurm.conf"
mkdir -p "$folder/state" "$folder/spool"

cat > "$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=$2
SlurmdPort=$3
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthType=auth/munge
AuthInfo=socket=$folder/munge.socket,cred_expire=5
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
KillWait=3
ReturnToService=2
GresTypes=gpu
NodeName=node NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 CPUs=4 RealMemory=1000 Gres=gpu:1
PartitionName=main Nodes=node Default=YES MaxTime=120 PriorityTier=1
PartitionName=urgent Nodes=node PriorityTier=2 PreemptMode=OFF
END
echo "Name=gpu File=/dev/null" > "$folder/gres.conf"
(umask 077 && head -c 128 /dev/urandom > "$folder/munge.key")

trap 'kill $(cat "$folder"/*.pid); wait' EXIT
trap exit INT TERM
munged --foreground --force --socket="$folder/munge.socket" --key-file="$folder/munge.key" \
    --pid-file="$folder/munged.pid" --seed-file="$folder/munge.seed" &
until [ -S "$folder/munge.socket" ]; do kill -0 $!; sleep 0.1; done
slurmctld -D &
slurmd -D -N node &
wait
