from concurrent.futures import ThreadPoolExecutor

import pytest

from dataset_conversion.errors import InputError
from nnunet_ext.experiments.runner import run_experiment
from nnunet_ext.experiments.slurm import Cluster
from tests.run.private_slurm import is_available, private_slurm, slurm_says
from tests.waiting import wait_until

A, B = "BaselineUNetTrainer", "TacaRNetTrainer"


@pytest.mark.parametrize(
    ("text", "minutes"),
    [(240, 240), ("30:30", 31), ("4:00:00", 240), ("1-12", 2160), ("1-0:30", 1470), ("2-00:00:00", 2880)],
)
def test_time_limits_read_as_in_sbatch(text, minutes):
    assert Cluster({"time": text}).minutes == minutes


def test_defaults_give_way_to_the_users_options():
    assert Cluster({}).options == {"cpus_per_task": "12", "mem": "48G", "gpus_per_node": "1"}
    own = {"cpus_per_task": "4", "mem_per_cpu": "4G", "gres": "gpu:a100:1"}
    assert Cluster({key.replace("_", "-"): value for key, value in own.items()}).options == own


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "soon"}, "time=soon: give at least"),
        ({"time": 2}, "time=2: give at least"),
        ({"job-name": "x"}, "job_name is set by nnunet-ext"),
        ({"partition": ""}, "takes .* not partition=''"),
        ({"comment": "a\nb"}, "takes .* not comment="),
        ({"p": "x"}, "takes .* not p='x'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=f"--slurm {message}"):
        Cluster(options)


@pytest.mark.parametrize(("options", "device"), [("", "cuda"), ("partition=short gpus=0", "cpu")])
def test_jobs_use_the_device_that_they_ask_for(lab, options, device):
    assert f"-device {device}" in lab.run(f"7 --slurm {options} --trainers {A} --dry-run")


def test_without_slurm(lab, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="leave out --slurm"):
        lab.run(f"7 --trainers {A} --slurm")


@pytest.mark.skipif(not is_available(), reason="needs root and Debian's slurmctld, slurmd and slurm-client")
def test_on_a_real_slurm(lab, monkeypatch, capsys):
    monkeypatch.setattr("nnunet_ext.experiments.slurm.POLL_SECONDS", 0.2)
    lab.prepare()
    lab.order(f"{A}.0", "hang")
    lab.order(f"{B}.0", "crash")
    options = {"gpus": 0, "cpus-per-task": 1, "mem": "1G", "time": 10}
    with ThreadPoolExecutor() as pool, private_slurm(monkeypatch):
        with pytest.raises(InputError, match=r"(?s)Slurm refused.*[Ii]nvalid partition"):
            run_experiment(7, [A], [0], slurm={**options, "partition": "nowhere"})

        first = pool.submit(run_experiment, 7, [A, B], [0], slurm=options)
        lab.wait_for_hang()
        second = pool.submit(run_experiment, 7, [A], [0], slurm=options)  # joins the job in the queue
        number = min(slurm_says("squeue", "--noheader", "--format=%i").split(), key=int)
        slurm_says("scancel", "--signal=USR2", number)  # the warning that comes before the time limit
        wait_until(
            lambda: slurm_says("squeue", "--noheader", "--format=%T", "-j", number) == "PENDING", poll=0.1
        )

        assert second.result(timeout=90).report
        with pytest.raises(InputError, match=f"1 of 2 jobs failed: {B} fold 0"):
            first.result(timeout=90)

    assert "MemoryError: the [real] cause" in capsys.readouterr().out
    assert ["--c" in call.split() for call in lab.calls() if A in call] == [False, True]
