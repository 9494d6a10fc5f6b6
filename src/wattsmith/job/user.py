"""Whose job it is. Under `sudo wattsmith`, that is the user who called sudo."""

import os
import pwd
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class User:
    """Without ids, whoever we are."""

    uid: int | None = None
    gid: int | None = None

    @classmethod
    def calling(cls) -> "User":
        uid, gid = os.environ.get("SUDO_UID", ""), os.environ.get("SUDO_GID", "")
        if os.geteuid() != 0 or not uid.isdecimal() or int(uid) == 0:
            return cls()
        return cls(int(uid), int(gid if gid.isdecimal() else uid))

    def _entry(self) -> pwd.struct_passwd | None:
        with suppress(KeyError):
            return None if self.uid is None else pwd.getpwuid(self.uid)
        return None

    def popen_options(self) -> dict[str, Any]:
        if self.uid is None or self.gid is None:
            return {}
        entry = self._entry()
        groups = os.getgrouplist(entry.pw_name, self.gid) if entry else []
        return {"user": self.uid, "group": self.gid, "extra_groups": groups}

    def environment(self) -> dict[str, str]:
        entry = self._entry()
        own = {"HOME": entry.pw_dir, "USER": entry.pw_name, "LOGNAME": entry.pw_name} if entry else {}
        return {**os.environ, **own}

    def give(self, path: Path) -> None:
        if self.uid is not None and self.gid is not None:
            with suppress(OSError):  # some file systems have no owners
                os.chown(path, self.uid, self.gid, follow_symlinks=False)
