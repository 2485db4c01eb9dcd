"""The job data that gpualloc reads from a real execd's spool matches qstat, and no submitter can forge it.

sched_probe.cpp is installed as gpualloc. It prints that data as one line of NAME=value fields: a report.
"""
import re

import pytest

from support.batch import make_large_environment
from support.cell import BINARY_DIR, SGE_ROOT
from support.distribution import IS_OCS
from support.host import BUILD_DIR, GPUALLOC_GID

PROBE_PATH = "/usr/local/bin/gpualloc"  # hooks are recognised as gpualloc's by this file name
# Prints the reports of the wrapper, the prolog and the script. The epilog appends a fourth.
PRINT_REPORTS = 'echo "$WRAPPER_SAW"; echo "$PROLOG_SAW"; gpualloc'
PRINT_SLAVE_REPORTS = """qrsh -inherit node2 'echo "$WRAPPER_SAW"; gpualloc'"""

# qsub options, and the expected `shape` field: host role, local slot count, then each resource request.
EXPECTED_RESOURCES = {
    "": "master,1",
    "-l gpu=2": "master,1,gpu:2/job",
    "-l g=3,h_rt=600,arch=*": "master,1,gpu:3/job",
    "-l gpu=0": "master,1,gpu:0/job",
    "-l gpu": "master,1,gpu:1/job",
    "-l gpu=1,g=2": "master,1,gpu:2/job",
    "-l gpu=010": "master,1,gpu:8/job",
    "-l gpu=0x2": "master,1,gpu:2/job",
    "-l gpu=1k": "master,1,gpu:1000/job",
    "-l plain=-1": "master,1,plain:0/job",
    "-l plain=0:1:5": "master,1,plain:65/job",
    "-soft -l plain=3 -hard -l gpu=1": "master,1,gpu:1/job",
    "-pe smp 8 -l gpu=1": "master,8,gpu:1/job",
    "-pe smp 8 -l share=0.125": "master,8,share:0.125/slot",
    "-pe smp 2-3 -l gpu=1,perslot=2": "master,3,gpu:1/job,perslot:2/slot",
    "-pe loose 4 -l perslot=1": "master,2,perslot:1/slot",
    "-t 1-1 -l gpu=1": "master,1,gpu:1/job",
    "-cwd -r y -notify -m a -M a@b -ac k=v -A x -p -5 -hold_jid 99999 -l gpu=1": "master,1,gpu:1/job",
    f"{'' if IS_OCS else '-binding linear:1'} -V -S /bin/sh -i /dev/null -l gpu=1": "master,1,gpu:1/job",
}


def parse_reports(output):
    """Returns the fields of each report in `output`, as a dictionary."""
    return [dict(token.split("=", 1) for token in line.split() if "=" in token)
            for line in output.splitlines() if re.match("(epilog: )?id=", line)]


@pytest.fixture(scope="module")
def module_cell(make_cell):
    cell = make_cell(slots=64, config={"shepherd_cmd": PROBE_PATH})
    cell.add_consumable("gpu", "JOB", 9999, shortcut="g")
    cell.add_consumable("perslot", "YES", 9999)
    cell.add_consumable("share", "YES", 9999, "DOUBLE")
    cell.add_consumable("plain", "NO", 9999, "DOUBLE")
    cell.add_pe("first", "$round_robin", job_is_first_task="TRUE")
    cell.add_pe("loose", "$round_robin", control_slaves="FALSE")
    for host in cell.hosts:
        host.write(PROBE_PATH, (BUILD_DIR / "tests/cell/sched_probe").read_bytes())
        host.check_output(f"chgrp {GPUALLOC_GID} {PROBE_PATH}; chmod 2755 {PROBE_PATH}")
    cell.set_hooks(f"root@{PROBE_PATH} --prolog", f"sgeadmin@{PROBE_PATH} --epilog")
    return cell


def test_job_resources_in_wrapper_prolog_script_and_epilog_match_qstat(cell):
    jobs = {options: cell.qsub(PRINT_REPORTS, options) for options in EXPECTED_RESOURCES}
    for options, expected in EXPECTED_RESOURCES.items():
        reports = parse_reports(jobs[options].wait())
        actual = [(report["parsed"], report["shape"], report["qstat"]) for report in reports]
        assert actual == [("1", expected, expected)] * 4, options


@pytest.mark.parametrize("pe_name", ["mpi", "first"])
def test_job_resources_on_slave_host_have_local_slot_count(cell, pe_name):
    job = cell.qsub(f"gpualloc; qrsh -inherit node1 gpualloc; {PRINT_SLAVE_REPORTS}",
                    f"-pe {pe_name} 6 -l perslot=1 -t 5-5")
    job.wait()
    actual = [(report["id"], report["task"], report["shape"], report["qstat"])
              for report in parse_reports(job.read_output(5))[:4]]
    on_master, on_slave = "master,3,perslot:1/slot", "slave,3,perslot:1/slot"
    expected = [("0", on_master), ("1", on_master), ("1", on_slave), ("1", on_slave)]
    assert actual == [(f"{job.id}.5", is_task, resources, resources) for is_task, resources in expected]


def test_slot_count_with_two_queues_is_summed_except_in_slave_record(cell):
    cell.add_queue("second.q", slots=2)
    output = cell.qsub("gpualloc; qrsh -inherit node2 gpualloc", "-pe mpi 132").wait()
    master, slave = parse_reports(output)[:2]
    assert (master["shape"], master["qstat"], slave["qstat"]) == ("master,66", "master,66", "slave,66")
    assert slave["shape"] in ("slave,64", "slave,2")


def test_job_identity_of_batch_job_matches_submission(cell):
    job = cell.qsub(f"{PRINT_REPORTS}; echo $PPID $(id -G); hold", "-N a<b>&c", user="bob")
    output = job.wait_for_output("holding")
    shepherd_pid, *group_ids = output.splitlines()[3].split()
    admin_uid = cell.master.check_output("id -u sgeadmin")
    reports = parse_reports(output)
    assert len(reports) == 3
    for report in reports:
        assert (report["id"], report["name"], report["owner"]) == (job.id, "a<b>&c", "bob")
        assert (report["shepherd"], report["interactive"], report["ours"]) == (shepherd_pid, "0", "1")
        assert report["admin"] == admin_uid
        assert report["tag"] in group_ids and report["tag"] != "2002"
        assert cell.master.exists(report["record"])
    assert [report["copy"] for report in reports] == ["0", "1", "1"]
    assert cell.master.stat(f"{reports[-1]['path']}/gpualloc.grant").st_uid == int(admin_uid)


def test_job_id_of_array_task_includes_task_number(cell):
    job = cell.qsub("gpualloc", "-t 1-2")
    job.wait()
    task_ids = [parse_reports(job.read_output(task))[0]["id"] for task in (1, 2)]
    assert task_ids == [f"{job.id}.1", f"{job.id}.2"]


def test_job_data_with_injected_config_lines_is_unchanged(cell):
    injected_lines = "\njob_id=99\nja_task_id=1\nhost_slots=9\nhost=node2\njob_name=other\n"
    options = ["-N", "original", "-l", "gpu=1", "-M", "a\nadd_grp_id=7",
               "-soft", "-l", 'arch=<hard_request/name="gpu">4']
    job = cell.qsub(PRINT_REPORTS, options, arguments=[injected_lines])
    reports = parse_reports(job.wait())
    assert len(reports) == 4
    for report in reports:
        assert (report["id"], report["name"]) == (job.id, "original")
        assert report["shape"] == report["qstat"] == "master,1,gpu:1/job"


def test_prolog_detection_with_injected_prolog_line_is_negative(cell):
    wrapper_report = parse_reports(cell.qsub(PRINT_REPORTS, arguments=["\nprolog=none"]).wait())[0]
    assert wrapper_report["ours"] == "0"


def test_job_variables_with_overlong_line_are_split_as_by_shepherd(cell):
    env = {**make_large_environment(400), "LONG": "x" * 9994 + "MARK=tail"}
    output = cell.qsub(f"{PRINT_REPORTS}; echo MARK=$MARK", "-V -l gpu=1", env=env).wait()
    actual = [(report["shape"], report["mark"]) for report in parse_reports(output)]
    assert actual == [("master,1,gpu:1/job", "tail")] * 4
    assert "MARK=tail" in output


def test_job_lookup_with_forged_spool_directory_finds_only_real_job(cell):
    other_job = cell.qsub("hold", user="bob")
    other_job.wait_for_output("holding")
    job = cell.qsub(f"""
        real=$SGE_JOB_SPOOL_DIR fake=$PWD/active_jobs/77.1
        mkdir -p $fake; echo $PPID >$fake/pid; ln -s $real active_jobs/78.1
        JOB_ID={other_job.id} SGE_JOB_SPOOL_DIR=${{real%/*}}/{other_job.id}.1 gpualloc
        env -i {PROBE_PATH}
        cp /bin/bash sge_shepherd
        SGE_JOB_SPOOL_DIR=$fake ./sge_shepherd -c 'echo $$ >$SGE_JOB_SPOOL_DIR/pid; gpualloc; true'
        SGE_JOB_SPOOL_DIR=$PWD/active_jobs/78.1 exec gpualloc""")
    assert [report["id"] for report in parse_reports(job.wait())] == [job.id] * 5

    forged_env = {"SGE_JOB_SPOOL_DIR": f"{cell.get_spool_dir(cell.master)}/active_jobs/{other_job.id}.1"}
    assert cell.master.check_output([PROBE_PATH], user="alice", env=forged_env) == "none"


def test_job_lookup_with_only_forged_spool_directory_finds_no_job(cell):
    job = cell.qsub("""mkdir -p active_jobs/79.1; echo $PPID >active_jobs/79.1/pid
                       SGE_JOB_SPOOL_DIR=$PWD/active_jobs/79.1 exec gpualloc""")
    assert job.wait().splitlines()[0] == "none"


def test_job_lookup_in_root_hook_ignores_environment(cell):
    cell.set_hooks(f"root@{PROBE_PATH} --prolog", None)
    env = {"SGE_JOB_SPOOL_DIR": "/", "SGE_ROOT": SGE_ROOT,
           "Z\nSGE_JOB_SPOOL_DIR": "/tmp", "Z\nSGE_ROOT": "/tmp"}
    job = cell.qsub('echo "$PROLOG_SAW"; echo $SGE_JOB_SPOOL_DIR', "-V -l gpu=1", env=env)
    output = job.wait()
    assert output.splitlines()[1] == "/tmp"
    report = parse_reports(output)[0]
    assert (report["id"], report["qstat"]) == (job.id, "master,1,gpu:1/job")


@pytest.mark.debian_grid_engine
def test_rsmap_instances_with_duplicates_keep_order_and_duplicates(cell):
    job = cell.qsub("gpualloc", ["-v", "SGE_HGR_gpu=3 1 1", "-l", "gpu=3"])
    assert parse_reports(job.wait())[0]["instances"] == "3,1,1"


def set_prolog_with_unknown_record_format(cell, extra_command=""):
    """Sets a prolog that runs in a mount namespace in which the job record has an unknown version word."""
    records_dir = f"{cell.get_spool_dir(cell.master)}/jobs"
    cell.master.write("/usr/local/bin/prolog", f"""#!/bin/sh
        PATH=/usr/bin:/bin exec unshare --mount sh -c '
            record={records_dir}/00/0000/$(printf %04d $JOB_ID).1
            mount -t tmpfs -o mode=755 tmpfs {records_dir}; mkdir -p ${{record%/*}}
            printf "\\0\\0\\0\\0\\20\\2\\20\\0" >$record
            {extra_command}
            {PROBE_PATH} --prolog'""", 0o755)
    cell.set_hooks("root@/usr/local/bin/prolog", None)


def test_job_resources_with_unknown_record_format_come_from_trusted_qstat(cell):
    set_prolog_with_unknown_record_format(cell)
    cell.master.write("/home/alice/bin/qstat", "#!/bin/sh\nexit 1\n", 0o755)
    job = cell.qsub('echo "$PROLOG_SAW"', "-N original -pe mpi 4 -l perslot=2 -t 1-1 -v PATH=/home/alice/bin "
                    "-v SGE_QMASTER_PORT=1,__SGE_PREFIX__BINARY_PATH=/home/alice/bin")
    report = parse_reports(job.wait())[0]
    assert (report["parsed"], report["shape"]) == ("0", "master,2,perslot:2/slot")
    assert (report["id"], report["name"], report["owner"]) == (f"{job.id}.1", "original", "alice")


def test_job_resources_with_unknown_record_format_and_failing_qstat_raise_error(cell):
    set_prolog_with_unknown_record_format(cell, f"mount --bind /bin/false {BINARY_DIR}/qstat")
    report = parse_reports(cell.qsub('echo "$PROLOG_SAW"', "-l gpu=1").wait())[0]
    assert re.match("cannot%20determine%20the%20requests%20of%20job.*qstat%20failed", report["shape"])


def test_running_jobs_of_parallel_job_are_listed_on_both_hosts(cell):
    def run_probe(host):
        return host.check_output([PROBE_PATH, "--jobs", cell.get_spool_dir(host)])

    def list_running_jobs(host):
        """Returns (ID, resources, whether it has a shepherd) of each job."""
        reports = parse_reports(run_probe(host))
        assert all(report["qstat"] == report["shape"] for report in reports)
        return [(report["id"], report["shape"], report["shepherd"] != "0") for report in reports]

    job = cell.qsub("hold; for task in 1 2; do qrsh -inherit node2 'echo task; sleep infinity' & done; wait",
                    "-pe mpi 4")
    job.wait_for_output("holding")
    assert list_running_jobs(cell.master) == [(job.id, "master,2", True)]
    assert list_running_jobs(cell.slave) == [(job.id, "slave,2", False)]
    job.release()
    job.wait_for_output("task\ntask\n")
    assert list_running_jobs(cell.slave) == [(job.id, "slave,2", True)]
    job.delete()
    for host in cell.hosts:
        cell.wait_until(lambda: run_probe(host) == "", f"no running job on {host.name}")


def test_hook_removal_for_interactive_job_disables_prolog_and_epilog(cell):
    # The exit status is ignored: it is 1 if the qmaster removes the job before qrsh queries it.
    output = cell.run(["qrsh", "-now", "no", "-q", "*@node1", "-l", "gpu=1",
                       f"{PRINT_REPORTS}; grep ^..*log= $SGE_JOB_SPOOL_DIR/config"], user="alice").stdout
    wrapper_report, script_report = parse_reports(output)
    assert (wrapper_report["interactive"], wrapper_report["ours"], script_report["ours"]) == ("1", "1", "0")
    assert output.splitlines()[-2:] == ["prolog=none", "epilog=none"]
    assert cell.get_queues_in_error() == []
