# Snakemake applies this profile to every run in this folder. Set no resources here:
# they would replace those of `--profile`.
# Progress by stage, and a summary at the end. Add -p to a command for Snakemake's own output.
logger: stainplex
keep-going: true
rerun-incomplete: true
# The default solves an integer program over all ready jobs each time that one ends.
scheduler: greedy
# It also works out the resources of each job that it considers, which would grow with the square.
scheduler-subsample: 100
# The scheduler wakes once in this time for each job that has ended. At 1s it would fill a core.
max-jobs-per-timespan: 6000/1m
