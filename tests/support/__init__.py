"""What the system tests and the benchmark share: mounts, servers, a proxy and reference answers."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
