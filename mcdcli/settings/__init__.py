"""The frozen settings of a run. Each is declared once; its flag, TOML key, keyword and doc row follow."""

from mcdcli.settings.declarations import DECLARATIONS, Settings
from mcdcli.settings.loading import load_settings, plain_values
from mcdcli.settings.policy import Policy

__all__ = ["DECLARATIONS", "Policy", "Settings", "load_settings", "plain_values"]
