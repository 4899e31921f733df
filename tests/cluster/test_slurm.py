"""The manual's recipe on a real Slurm with one node, installed in a throwaway machine."""

import shutil
import socket
import sys

import pytest
import torch

from support.mount import program, wait_until
from support.pages import blocks
from support.runs import write
from support.s3 import CREDENTIALS

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser=root
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
StateSaveLocation=/var/lib/slurm
SlurmdSpoolDir=/var/lib/slurm/spool
KillWait=120
NodeName={host} NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=ALL Default=YES
"""

# Its first life saves step 1 and, once it is told to end, step 2. Its second saves step 3.
TRAINER = """
import argparse, os, signal

signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--output")
parser.add_argument("--resume")
arguments = parser.parse_args()
state = torch.load(arguments.resume) if arguments.resume else {"step": 0, "model": {}}


def train():
    state["step"] += 1
    state["model"][f"layer{state['step']}"] = torch.full([500, 500], float(state["step"]))
    os.makedirs(arguments.output, exist_ok=True)
    torch.save(state, f"{arguments.output}/checkpoint-{state['step']}.pt")
    print("saved", state["step"], flush=True)


train()
if not arguments.resume:
    signal.sigwait({signal.SIGTERM})
    train()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def slurm(machine):
    host = socket.gethostname().partition(".")[0]
    write(machine / "usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n").chmod(0o755)
    machine.run(
        """
        apt-get update -qq
        apt-get install -y -qq --no-install-recommends slurmctld slurmd slurm-client munge
        """,
        {"DEBIAN_FRONTEND": "noninteractive"},
        seconds=600,
    )
    write(machine / "etc/hosts", f"127.0.0.1 localhost {host} {socket.gethostname()}\n")
    ports = free_port(), free_port()
    write(machine / "etc/slurm/slurm.conf", CONFIGURATION.format(host=host, ports=ports))
    write(machine / "etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n")
    shutil.copy(program(), machine / "usr/local/bin/ckptfs")
    machine.run("""
        mkdir -p /run/munge /var/lib/slurm/spool
        munged -f
        slurmctld -L /var/log/slurmctld
        slurmd -L /var/log/slurmd
    """)
    wait_until(lambda: machine.attempt("sinfo -ho %t").stdout == "idle\n", 120)
    return machine


def test_a_job_saves_is_requeued_and_resumes(slurm, s3, tmp_path):
    bucket = s3.bucket()
    [recipe] = blocks("docs/cluster.md", "bash")
    recipe = recipe.replace("--nodes=4", "--nodes=1").replace("s3://bucket/runs", bucket.url())
    write(tmp_path / "job", recipe)
    write(tmp_path / "train.sh", f"#!{sys.executable}\n{TRAINER}").chmod(0o755)
    output = write(tmp_path / "output")
    env = {**CREDENTIALS, "AWS_ENDPOINT_URL": s3.endpoint, "TMPDIR": "/var/tmp"}
    submission = f"cd {tmp_path}; sbatch --parsable --open-mode=append -o output job"
    job = slurm.run(submission, env).strip()

    def reaches(*states):
        command = f"squeue -h -t all -j {job} -o %T"
        wait_until(lambda: slurm.run(command + "; sleep 0.2").strip() in states, 200)
        print(output.read_text())
        return slurm.run(command).strip()

    wait_until(lambda: "saved 1" in output.read_text(), 200)
    slurm.run(f"scontrol requeue {job}")
    reaches("PENDING")
    assert not slurm.mounts()
    assert {"exp1/checkpoint-1.pt", "exp1/checkpoint-2.pt"} <= set(bucket.keys())

    # As on another node.
    slurm.run(f"rm -r /var/tmp/ckptfs-{job}; scontrol update job={job} StartTime=now")
    assert reaches("COMPLETED", "FAILED") == "COMPLETED"
    assert not slurm.mounts()
    final = torch.load(write(tmp_path / "final.pt", bucket.get("exp1/checkpoint-3.pt")))
    assert [float(each.mean()) for each in final["model"].values()] == [1, 2, 3]
