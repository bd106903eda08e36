# How Snakemake talks to SLURM. A site's own values go in site.yaml.
executor: slurm
logger: stainplex
jobs: 100
local-cores: 2
keep-going: true
rerun-incomplete: true
latency-wait: 60
# Set `max-jobs-per-timespan` in profiles/default/config.yaml, whose settings replace these.

# Snakemake retries a failed job, with more memory and time. A preempted job is requeued instead.
retries: 2
slurm-requeue: true

# With sacct, the plugin never notices a cancelled job.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 2
seconds-between-status-checks: 2
slurm-logdir: logs/slurm
