from mcdcli.cases.grouping import Strata, group_name

__all__ = ["Strata", "group_name"]
