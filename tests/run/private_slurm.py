"""A single-node Slurm on loopback, with its own configuration, key and ports."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.waiting import wait_until

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=12 RealMemory=64000
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def is_available():
    """Whether the daemons are installed, may be started, and would listen on loopback alone."""
    return (
        all(map(shutil.which, ("slurmctld", "slurmd", "munged", "sbatch")))
        and os.geteuid() == 0
        and socket.gethostbyname(socket.gethostname()).startswith("127.")
    )


def slurm_says(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@contextmanager
def private_slurm(monkeypatch):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def start(*command):
            log = stack.enter_context((folder / f"{command[0]}.out").open("w"))
            daemon = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(daemon.terminate)

        with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
            ports = [server.getsockname()[1] for server in (one, other)]
        host = socket.gethostname().split(".")[0]
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, host=host, ports=ports))
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        (folder / "munge.key-file").write_bytes(os.urandom(128))
        (folder / "munge.key-file").chmod(0o600)
        folder.chmod(0o755)

        files = ("socket", "key-file", "pid-file", "seed-file")
        start("munged", "--foreground", *(f"--{name}={folder}/munge.{name}" for name in files))
        wait_until((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_until(lambda: slurm_says("sinfo", "--noheader", "--format=%T") == "idle", poll=0.1)
        stack.callback(wait_until, lambda: not slurm_says("squeue", "--noheader"), poll=0.1)
        stack.callback(slurm_says, "scancel", "--partition=main")
        yield
