"""Whose job it is. Under `sudo wattsmith`, that is the user who called sudo."""

import os
import pwd
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SHELLS = {"sh", "bash", "dash", "zsh", "fish", "ksh", "csh", "tcsh", "su"}


@dataclass(frozen=True)
class User:
    """Without ids, whoever we are."""

    uid: int | None = None
    gid: int | None = None

    @classmethod
    def calling(cls) -> "User":
        uid, gid = os.environ.get("SUDO_UID", ""), os.environ.get("SUDO_GID", "")
        if os.geteuid() != 0 or not uid.isdecimal() or int(uid) == 0 or _in_root_shell():
            return cls()
        return cls(int(uid), int(gid if gid.isdecimal() else uid))

    def _entry(self) -> pwd.struct_passwd | None:
        with suppress(KeyError):
            return None if self.uid is None else pwd.getpwuid(self.uid)
        return None

    @property
    def name(self) -> str:
        uid = os.geteuid() if self.uid is None else self.uid
        entry = User(uid)._entry()
        return entry.pw_name if entry else str(uid)

    def popen_options(self) -> dict[str, Any]:
        if self.uid is None or self.gid is None:
            return {}
        entry = self._entry()
        groups = os.getgrouplist(entry.pw_name, self.gid) if entry else []
        return {"user": self.uid, "group": self.gid, "extra_groups": groups}

    def environment(self) -> dict[str, str]:
        entry = self._entry()
        own = {"HOME": entry.pw_dir, "USER": entry.pw_name, "LOGNAME": entry.pw_name} if entry else {}
        environment = {**os.environ, **own}
        with suppress(OSError):  # in the C locale, Python has added this to its own environment (PEP 538)
            if b"\0LC_CTYPE=" not in b"\0" + Path("/proc/self/environ").read_bytes():
                environment.pop("LC_CTYPE", None)
        return environment

    def give(self, file: Path | int) -> None:
        if self.uid is not None and self.gid is not None:
            with suppress(OSError):  # some file systems have no owners
                os.chown(file, self.uid, self.gid, follow_symlinks=isinstance(file, int))


def _in_root_shell() -> bool:
    """After `sudo -i` or `sudo su`, every command runs as root, and so does the job."""
    program, *arguments = os.environ.get("SUDO_COMMAND", "").split() or [""]
    return Path(program).name in SHELLS and set(arguments) <= {"-", "-l", "-i", "--login", "root"}
