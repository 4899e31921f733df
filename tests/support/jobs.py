"""Processes that save as a job does, and the step that a saved file holds."""

import shutil
import subprocess
import sys

import torch

COPY = """import pathlib, shutil, sys
pathlib.Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
for name in sys.argv[3:]:
    shutil.copyfile(f"{sys.argv[1]}/{name}", f"{sys.argv[2]}/{name}")"""
# Its fork trains for a while, saves and ends. It lives until its input is closed.
LAUNCHER = """import os, shutil, sys, time
if os.fork() == 0:
    time.sleep(5.5)
    shutil.copyfile(sys.argv[1], sys.argv[2])
    os._exit(0)
print(os.wait()[1], flush=True)
sys.stdin.read()"""
QUICK_LAUNCHER = LAUNCHER.replace("5.5", "0")


def copy(source, folder, files):
    """By this process, which lives on as a rank does."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in files:
        shutil.copyfile(source / name, folder / name)


def job(source, folder, files):
    """By a process that has ended by the time this returns."""
    subprocess.run([sys.executable, "-S", "-c", COPY, source, folder, *files], check=True)


def step_of(path):
    return int(torch.load(path)["norm.count"])
