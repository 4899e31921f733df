"""The subcommands, against a mount that is busy."""

import json
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from load.crowd import Job
from load.world import PATIENCE, Run, unless_removed
from support.mount import Argument, environment, program
from support.tensors import assert_same, load


def ask(*arguments: Argument, env: Mapping[str, str] | None = None) -> Any:
    command = [program(), *arguments, "--json"]
    done = subprocess.run(command, env=environment(env), capture_output=True, timeout=PATIENCE)
    assert done.returncode >= 0, f"{command} died of signal {-done.returncode}"
    if done.returncode:
        raise OSError(f"{command}: {done.stderr.decode()}")
    return json.loads(done.stdout)


@dataclass
class Commander:
    mountpoint: Path
    runs: Sequence[Run]
    sources: Sequence[Argument]  # With the mount's options, so that get shares its cache.
    env: Mapping[str, str]

    def ls(self, run: Run) -> None:
        before = run.live
        listed = {each["name"] for each in ask("ls", run.path)["checkpoints"]}
        assert all(each.name in listed or each.doomed for each in before), listed

    def explain(self, run: Run) -> None:
        with unless_removed(inputs := run.live[-2:]):
            answer = ask("explain", run.path / f"@avg/{inputs[0].step}+{inputs[1].step}")
            if answer["state"] != "present":
                raise OSError(answer)

    def resolve(self, run: Run) -> None:
        with unless_removed([newest := run.live[-1]]):
            name = Path(ask("resolve", run.path / "@latest")["pinned"]).name
            step = int("".join(filter(str.isdigit, name)))
            assert step >= newest.step, f"{run.path}: latest went back to {name}"

    def prefetch(self, run: Run) -> None:
        with unless_removed([checkpoint := run.live[1]]):
            try:
                ask("prefetch", run.path / "@fp32" / checkpoint.name)
            except OSError as error:
                if "the cache keeps only" not in str(error):  # The readers have evicted it.
                    raise

    def refresh(self, run: Run) -> None:
        ask("refresh", run.path)

    def status(self, _: Run) -> None:
        answer = ask("status", self.mountpoint)
        assert all(source["state"] != "failing" for source in answer["sources"]), answer

    def get(self, run: Run) -> None:
        with unless_removed([checkpoint := run.live[-1]]), tempfile.TemporaryDirectory() as folder:
            path = f"{run.path.name}/@fp32/{checkpoint.name}/model.safetensors"
            copy = Path(folder) / "copy"
            ask("get", *self.sources, f"--path={path}", f"--output={copy}", env=self.env)
            assert_same(load(copy), checkpoint.weights)

    def jobs(self) -> list[Job]:
        def on_any_run(command: Callable[[Run], None]) -> Job:
            return lambda rng: command(rng.choice(self.runs))

        commands = [self.ls, self.explain, self.resolve, self.prefetch, self.refresh, self.status]
        return [on_any_run(command) for command in [*commands, self.get]]
