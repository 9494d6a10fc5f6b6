"""A client that holds a setting until it is killed, to show that its keeper then restores the GPU."""

import json
import select
import sys

from wattsmith.core.errors import WattsmithError
from wattsmith.core.keepalive import KEEPALIVE_S
from wattsmith.core.setting import Setting
from wattsmith.keeper.client import connect_keeper

HOLDING = "holding"


def main(arguments: list[str]) -> int:
    gpu_id, setting, sudo = arguments[0], Setting(**json.loads(arguments[1])), arguments[2] == "sudo"
    try:
        keeper = connect_keeper(sudo)
        keeper.lease(gpu_id)
        keeper.apply(setting)
        print(HOLDING, flush=True)
        while not select.select([sys.stdin], [], [], KEEPALIVE_S)[0]:  # standard input closes when `doctor` ends
            keeper.apply(setting)
    except WattsmithError as error:
        print(error, flush=True)
    return 0
