"""From the plant's traffic to a reviewed policy."""

import contextlib
import shutil
import signal
import time
from pathlib import Path

from hopper.policy import channels
from hopper.protocol import REPLY, address_text
from lab.machine import wait_until

# Every link has a mirror, so most packets are captured several times, and both sides of each NAT are.
_MIRRORS = {
    "control": ["bridge"],
    "field": ["bridge"],
    "cell": ["bridge"],
    "r1": ["trunk"],
    "edge": ["outside", "to-office", "to-cloud"],
    "historian": ["to-container"],
}
_FILE = "/var/lib/mirror.pcapng"


@contextlib.contextmanager
def capturing(plant, folder):
    pids = {
        name: plant[name].start(f"dumpcap -q -w {_FILE} {' '.join(f'-i {port}' for port in ports)}")
        for name, ports in _MIRRORS.items()
    }
    for name, pid in pids.items():
        assert wait_until(lambda: _FILE in plant[name].output_of(pid))  # noqa: B023
    yield
    # The kernel hands packets over in blocks, and dumpcap asks for each within a quarter of a second.
    time.sleep(0.6)
    for name, pid in pids.items():
        plant[name].signal(pid, signal.SIGTERM)
    for name, pid in pids.items():
        status, output = plant[name].finish(pid)
        assert status == 0, output
        (folder / f"{name}.pcapng").write_bytes(plant[name].read(_FILE))


def learn(node, folder):
    """Returns the draft's file."""
    shutil.copy(Path(__file__).with_name("inventory.yaml"), folder)
    print(node.run(f"cd {folder}; hopper learn *.pcapng --policy inventory.yaml -o draft.yaml"))
    return folder / "draft.yaml"


def without_marked(draft, flow):
    """The draft's text without the line of this flow, which the draft must have marked for review."""
    lines = draft.splitlines(keepends=True)
    (number,) = (number for number, line in enumerate(lines) if flow in line)
    assert lines[number - 1].lstrip().startswith("# review:")
    del lines[number]
    while lines[number - 1].lstrip().startswith("# review:"):
        number -= 1
        del lines[number]
    return "".join(lines)


def flows_of(policy):
    """As the jobs write them, without replies. A group goes by its address."""
    names = policy.owners | {address: address_text(address) for address in policy.groups}
    return {
        (names[sender], names[receiver], str(run))
        for (receiver, sender), granted in policy.grants.items()
        for run in channels.runs(granted)
        if not run.flags & REPLY and str(run) != "ping reply"
    }
