from mcdcli.sampling.loading import input_specs

__all__ = ["input_specs"]
