"""The former place of the command `score`."""

import sys

from mcdcli.cli import commands

sys.modules[__name__] = commands
