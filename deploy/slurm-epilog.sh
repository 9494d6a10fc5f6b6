#!/bin/sh
# A Slurm Epilog: restore the ended job's GPUs, if its keeper was killed with it.
# Slurm drains a node whose epilog fails, so this one only logs a failure.

# Slurm sets none. Add slurmd's folder, unless that is /usr/sbin or /usr/local/sbin.
PATH=/opt/wattsmith/bin:/usr/bin:/bin
export PATH

[ -n "${SLURM_JOB_GPUS:-}" ] || exit 0

# In this context `restore` keeps to SLURM_JOB_GPUS. Older releases of Slurm do not set it.
said=$(SLURM_SCRIPT_CONTEXT=epilog_slurmd timeout --kill-after=5 45 wattsmith restore 2>&1)
status=$?

if [ "$status" -ne 0 ]; then
    logger -t wattsmith -p daemon.err -- "job ${SLURM_JOB_ID:-}: restore ended with status $status: $said"
elif [ "$said" != "Nothing to restore." ]; then
    logger -t wattsmith -p daemon.info -- "job ${SLURM_JOB_ID:-}: $said"
fi
exit 0
