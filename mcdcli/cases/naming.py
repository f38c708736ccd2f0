from mcdcli.cases.grouping import case_names

__all__ = ["case_names"]
