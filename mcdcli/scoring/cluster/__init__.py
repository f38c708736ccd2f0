"""`--scheduler`: the same jobs on a Dask cluster. Workers read and score; only the driver writes."""
