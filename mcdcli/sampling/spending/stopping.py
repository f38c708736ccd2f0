from mcdcli.sampling.stopping import can_stop, rounds

__all__ = ["can_stop", "rounds"]
