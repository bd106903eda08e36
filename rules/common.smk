# The study, and what every rule shares.

import atexit
import sys

from snakemake.settings.enums import RerunTrigger
from snakemake_interface_executor_plugins.settings import DeploymentMethod

from stainplex.errors import Problems, exiting_plainly
from stainplex.core.machine import skip_last_collection, skip_last_timers
from stainplex.jobs.failures import failures
from stainplex.jobs.fork_server import ForkServer
from stainplex.jobs.preemption import requeue_preempted_jobs
from stainplex.plan.comparisons import comparison_problems
from stainplex.plan.outcomes import outcome_problems
from stainplex.plan.resources import read_site
from stainplex.plan.run import Run
from stainplex.plan.stain_batches import StainBatches
from stainplex.plan.study import load_study
from stainplex.plan.wiring import Wiring, launcher

skip_last_collection()
skip_last_timers()  # those of `max-jobs-per-timespan`
with exiting_plainly():
    study, site = load_study(config), read_site()
    Problems(outcome_problems(study) + comparison_problems(study)).raise_any()

wiring = Wiring(study, workflow.is_main_process)
this_run, needs, training_needs = Run(wiring), site.needs, site.training_needs
batches = StainBatches(wiring, site, ancient)

IN_CONDA = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
LAUNCHER = launcher(IN_CONDA)
RUN = "printf %s {params.order:q} | {LAUNCHER:q} {log:q}"
# For a rule whose conda environment holds another program, and a Python that cannot run ours.
OUTSIDE = launcher(conda=False)
RUN_OUTSIDE = RUN.replace("LAUNCHER", "OUTSIDE")
# Marks a message that the logger `stainplex` leaves out, as it ends with a summary of its own.
RECAP = {"is_recap": True}


def inputs(step):
    return wiring.inputs(step, ancient)


def slide_inputs(wildcards):
    """A slide waits for a batch only once, which Snakemake would take for a change of inputs.

    The records notice real changes. The settings do not exist until the DAG is being built.
    """
    workflow.dag_settings.rerun_triggers = set(workflow.rerun_triggers) - {RerunTrigger.INPUT}
    return batches.slide_inputs(wildcards)


def figures(**pictures):
    """Name the outputs that `plots.style.figure_at` writes: each PNG, and the SVG beside it."""
    return pictures | {
        f"{name}_svg": path.removesuffix("png") + "svg" for name, path in pictures.items()
    }


wildcard_constraints:
    sample="[^/]+",
    model="(?!measured/)[^/]+",
    source="[^/]+",


# Every rule with a step starts from this one.
rule _step:
    conda:
        "../envs/main.yaml"
    params:
        order=wiring.order,
    shell:
        RUN


onstart:
    with exiting_plainly():
        for note in this_run.start(on_cluster=workflow.non_local_exec, in_conda=IN_CONDA):
            logger.warning(note)
    if workflow.non_local_exec:
        requeue_preempted_jobs(logger.warning)
    if sys.platform == "linux" and not IN_CONDA:
        atexit.register((forks := ForkServer(LAUNCHER)).stop)
        LAUNCHER[:] = forks.launcher
    atexit.register(this_run.finish)  # After Ctrl-C, Snakemake may call neither handler.


onsuccess:
    for note in this_run.finish():
        logger.warning(note)


onerror:
    for note in this_run.finish():
        logger.warning(note)
    for failure in (failed := failures(study.samples)):
        logger.error(failure, extra=RECAP)
    if failed:
        logger.error("To see these causes again, run: stainplex failures", extra=RECAP)
