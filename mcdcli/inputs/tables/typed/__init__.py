"""Tables whose cells have types: Parquet, data frames, JSON Lines and workbooks."""
