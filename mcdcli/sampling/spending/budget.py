from mcdcli.sampling.budget import auto_passes, cost

__all__ = ["auto_passes", "cost"]
