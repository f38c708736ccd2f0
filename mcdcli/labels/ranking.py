from mcdcli.metrics.ranking import Ranking

__all__ = ["Ranking"]
