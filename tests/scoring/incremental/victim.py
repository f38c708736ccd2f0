"""`mcdcli`, prepared to be killed: `python victim.py STEP score ...`.

It says "ready" once its imports are done, so that kills land in the work. With a STEP above 0 it kills itself
just before the durable step of that number: a commit, the output's rename, or a print.
"""

import os
import signal
import sys
from itertools import count

import onnxruntime  # noqa: F401

import mcdcli.inputs.images.source
import mcdcli.scoring.incremental.entries
import mcdcli.scoring.incremental.stored_rows
import mcdcli.scoring.run  # noqa: F401
from mcdcli.cli import app, commands
from mcdcli.scoring.incremental import ledger, update

FATAL, STEPS = int(sys.argv[1]), count(1)


def counted(step):
    def run(*arguments):
        if next(STEPS) == FATAL:
            os.kill(os.getpid(), signal.SIGKILL)
        return step(*arguments)

    return run


ledger.Ledger.commit, os.replace, commands.print_lines = map(
    counted, (ledger.Ledger.commit, os.replace, commands.print_lines)
)
update._COMMIT_SECONDS = 0  # as many commits in a short run as a long one has
command = app.build_app()
print("ready", file=sys.stderr, flush=True)
try:
    command(sys.argv[2:])
except SystemExit as end:
    os._exit(end.code)  # a kill during the interpreter's shutdown would show nothing
