"""Where a user's own state is kept."""

import os
import pwd
from pathlib import Path

import platformdirs


def state_folder(name: str) -> Path:
    state = platformdirs.user_state_path("wattsmith")
    # Under `sudo -E`, root would leave files in a user's home that they cannot replace, or follow their links.
    if os.geteuid() == 0 and any(os.path.lexists(part) and part.lstat().st_uid for part in (state, *state.parents)):
        state = Path(pwd.getpwuid(0).pw_dir, ".local/state/wattsmith")
    return state / name
