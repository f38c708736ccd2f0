from mcdcli.cases.grouping import Answers

__all__ = ["Answers"]
