"""controller."""

import os
import signal
import traceback

from hopper.cli.commands import Result
from hopper.control.duty import Duty
from hopper.state import State
from hopper.util.errors import HopperError


def controller(state: State, metrics: str | None, wait_for_address: bool) -> Result:
    duty = Duty(state, wait_for_address)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, duty.stop)
    try:
        duty.run(metrics)
    except HopperError:
        raise
    except Exception:
        # Status 1 tells the unit that starting again is of no use.
        traceback.print_exc()
        return Result([], status=os.EX_SOFTWARE)
    return Result([])
