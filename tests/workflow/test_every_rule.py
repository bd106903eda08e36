"""What every job of the finished study is held to, whichever stage it belongs to."""

from importlib.metadata import version

from stainplex.core.files import remove, sha256
from stainplex.jobs.records import read_records
from stainplex.plan.study import load_study
from stainplex.plan.wiring import SCRIPTS


def test_every_job_leaves_a_record_and_a_log(study, records):
    assert study.would_run("--forceall") == set(records)
    assert all((study / f"logs/{name}.log").exists() for name in records)


def test_a_record_holds_the_versions_of_the_packages_that_its_job_loaded(records):
    packages = records["type_cells/P1_field"].environment["packages"]
    assert {name: packages[name] for name in ("anndata", "numpy")} == {
        name: version(name) for name in ("anndata", "numpy")
    }


def test_a_fit_reads_only_the_per_sample_files_of_patients_that_are_not_held_out(records, lineage):
    splits = load_study().splits
    fits = [record for record in records.values() if record.learns_from == "training patients"]
    assert fits
    for fit in fits:
        for job in lineage.behind(fit.inputs):
            assert job in fits or splits[job.patient] != "test", (fit.name, job.name)


def test_running_a_job_of_each_rule_again_gives_the_same_bytes(study, records):
    one_of_each = {record.rule: record for record in reversed(records.values())}
    outputs = {path: sha256(study / path) for r in one_of_each.values() for path in r.outputs}
    targets = [path for record in one_of_each.values() for path in record.declared.values()]
    for path in targets:  # Or an expensive result would merely be kept.
        remove(study / path)
    study.snakemake(*targets)
    made = {record.name for record in read_records() if not record.kept}
    assert made >= {record.name for record in one_of_each.values()}
    assert [path for path, digest in outputs.items() if sha256(study / path) != digest] == []


def test_a_staining_model_is_recognised_without_torch(empty):
    script = f"runpy.run_path({str(SCRIPTS / 'fit_model.py')!r})"
    program = f"import runpy, sys; {script}; print('torch' in sys.modules)"
    assert empty.run("python", "-c", program).strip() == "False"
