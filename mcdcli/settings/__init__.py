"""The frozen settings of a run. Each is declared once; its flag, TOML key, keyword and doc row follow."""

from mcdcli.settings.declarations import DECLARATIONS, Declaration, Settings
from mcdcli.settings.files import load_settings, plain_values

__all__ = ["DECLARATIONS", "Declaration", "Settings", "load_settings", "plain_values"]
