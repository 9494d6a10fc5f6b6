"""Which folders outlive a container."""

from pathlib import Path

import pytest

from wattsmith.keeper.mounts import is_lasting, parse

DISK = "20 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
HOST_RUN = "21 20 0:25 / /run rw shared:2 - tmpfs tmpfs rw\n"
OVERLAY = "90 80 0:60 / / rw - overlay overlay rw,lowerdir=/a\n"
OWN_RUN = "91 90 0:61 / /run rw - tmpfs tmpfs rw\n"


def volume(root, kind="ext4"):
    return f"92 90 8:1 {root} /run/wattsmith rw - {kind} /dev/sda1 rw\n"


@pytest.mark.parametrize(
    ("mounts", "host", "lasts"),
    [
        (DISK + HOST_RUN, DISK + HOST_RUN, True),
        (OVERLAY, OVERLAY, True),  # a node without a disk
        (OVERLAY, DISK + HOST_RUN, False),  # --pid host
        (OVERLAY, None, False),
        (OVERLAY + OWN_RUN, None, False),
        ("90 80 0:40 /docker/btrfs/subvolumes/1f / rw - btrfs /dev/sda2 rw\n", None, False),
        (DISK, None, True),
        (OVERLAY + volume("/wattsmith", "tmpfs"), None, True),
        (OVERLAY + OWN_RUN + volume("/wattsmith", "tmpfs"), None, True),
        (OVERLAY + volume("/var/lib/docker/volumes/journals/_data"), None, True),
        (OVERLAY + volume(f"/var/lib/docker/volumes/{'0f' * 32}/_data"), None, False),
        (OVERLAY + volume("/var/lib/kubelet/pods/1/volumes/kubernetes.io~empty-dir/run"), None, False),
        (OVERLAY + volume("/wattsmith", "tmpfs") + volume("/", "tmpfs"), None, False),
    ],
)
def test_the_default_folder(mounts, host, lasts):
    assert is_lasting(Path("/run/wattsmith"), parse(mounts), host and parse(host), chosen=False) == lasts


def test_a_folder_that_the_user_chose_is_believed_unless_it_surely_goes():
    spaced = "93 90 0:62 / /my\\040run rw - tmpfs tmpfs rw\n"
    assert is_lasting(Path("/kept"), parse(OVERLAY + spaced), None, chosen=True)
    assert not is_lasting(Path("/my run/journals"), parse(OVERLAY + spaced), None, chosen=True)
