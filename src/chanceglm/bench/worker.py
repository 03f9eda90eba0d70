"""The program that `process.run_job` starts. It runs the job in the folder that it is given."""

import json
import os
import pickle
import sys
import threading
from pathlib import Path
from typing import Any

import psutil

from chanceglm.bench.process import MARK, kill_job


def _leave_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # the parent never writes, so this returns when it is gone
    try:
        kill_job(psutil.Process(), os.environ[MARK])
    finally:
        os._exit(1)


def main(folder: Path) -> None:
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    with (folder / "events").open("a") as events:

        def send(**event: Any) -> None:
            print(json.dumps(event), file=events, flush=True)

        job = pickle.loads((folder / "job").read_bytes())
        send(result=job(lambda activity, seconds: send(activity=activity, seconds=seconds)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
