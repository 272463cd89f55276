"""A version's part in a rollout, which is kept in a small file beside the model's.

The highest version without such a file is live, so a folder that is managed by hand needs none.
Each step of a rollout replaces one file, which makes it atomic.
"""

import json
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from sartor_core import files

FILE_NAME = "rollout.json"
EXAMPLE = '{"role": "canary", "traffic": 5}'

Role = Literal["live", "canary", "shadow", "rolled back"]
ON_TRIAL = ("canary", "shadow")


class Rollout(NamedTuple):
    role: Role | Literal["malformed"]
    traffic: float = 0  # a canary's percentage of the requests
    allow_changes: bool = False  # it was published with that flag


def read(path: str) -> Rollout | None:
    try:
        with open(path, encoding="utf-8-sig") as file:  # noqa: PTH123 (pathlib is slow to poll with)
            entries = json.load(file)
        role, traffic = entries["role"], float(entries.get("traffic", 0))
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        return Rollout("malformed")
    return (
        Rollout(role, traffic, entries.get("allow_changes") is True)
        if role in get_args(Role) and 0 <= traffic <= 100
        else Rollout("malformed")
    )


def write(version_folder: Path, rollout: Rollout) -> None:
    files.write(version_folder / FILE_NAME, f"{json.dumps(rollout._asdict())}\n".encode())
